"""The tuning constants of `series`, `scoring` and `monitor`.

How much each statistic counts is not set here: `training` fits it. The statistics' own averaging
rates and lower bounds stand in their table, in `scoring/statistics.py`. Array sizes, and margins
that belong to one formula, stand where they are used.
"""

MINUTE, HOUR, DAY, WEEK = 60.0, 3600.0, 86_400.0, 604_800.0

# Timestamps and no-data timeouts
INTERVAL_RATE = 0.02  # of the moving average of a key's interval
GAP_INTERVALS = 4.5  # a longer step between two timestamps is a gap, and a no-data timeout
MAX_UNCONFIRMED_STEP = 3 * HOUR  # one event moves the time of all keys at most this far
MIN_REGULAR_GAPS = 20  # gaps before a key can time out
MAX_JITTER = 0.25  # of a regular key, as a share of its interval; random arrivals have 0.74
TIMEOUT_MARGIN = 1.5  # a timeout is at least this multiple of a recurring gap
SETBACK_EVENTS = 200  # consecutive old events after which the time of all keys is set back

# Series extraction
MIN_RUN = 12  # consecutive events that establish a counter, a missing field or a lasting change
BUCKET_SECONDS = 10.0  # minimum length of the bucket for a category share or the event rate
RATE_BUCKET_EVENTS = 150  # target count of events in a bucket of the event rate
MAX_CATEGORIES = 12  # values of one categorical feature that get a series of their own

# Forecasts
SEED_VALUES = 7  # the first level is the median of this many values
BASELINE_RATE = 0.002  # minimum learning rate of the baseline's offsets, per value
BASELINE_SECONDS = 3 * DAY  # ... which is higher if fewer values span this time
MIN_STEP_SHARE = 0.01  # of a series' usual range: finer detail counts as rounding
SCALE_RATE = 0.03  # of the local scale of forecast errors
SHORT_TERM_RATES = (1.0, 0.4, 0.1, 0.03)  # of the averages that form the one-step forecast
CLIP_SCALES = 4.0  # no value moves a baseline as if its residual were more scales than this
STEP_SCALES = 6.0  # a change of this many scales between two values is a step
DOMINANCE = 4.0  # an explanation wins if its error is this many times smaller than another's
PHASE_SECONDS = 6 * HOUR  # memory of the errors that detect a daylight-saving change
MAX_PERIOD_MISMATCH = 0.5  # a lag is a period if it leaves under this share of the differences

# Windows
WINDOW_SIZES = (8, 64)
WINDOW_NEIGHBOURS = 3.0  # mass, in windows, of the neighbourhood for a window's LOF
WINDOW_HALF_LIFE = 2000.0  # windows after which a stored window counts half

# History of the statistics
BLOCK_VALUES = 32  # values per block maximum, unless they span under a minute
QUANTILES = (0.5, 0.8, 0.97)  # of the block maxima: median, gate and tail
NONSTATIONARITY_VALUES = 60.0  # the larger, the longer a nonstationary series is allowed new levels
CENTRE_VALUES = 4096  # the memory of the long-run centre
PRIOR_ALLOWANCE = 0.5  # share of a residual that a first weekend or an inherited cycle explains
COUPLED_SHARE = 0.85  # of its variance that others explain, for a series to be compared with them
MANY_SERIES = 8  # from here on, a key's windows overlap less and its relations are not scored
RANGE_VALUES = 300  # a shorter history has not shown the range of values
EPISODE_SHARE = 0.7  # an earlier block is comparable if it reached this share of a value

# Scores
ALERT_LOGIT = -0.1  # the model's logit at the default threshold, chosen on labelled streams
LOGIT_SCALE = 7.0  # logits for each factor of e in severity
EXTREME_RATIO = 6.0  # a statistic at this multiple of its tail quantile always alerts
EXTREME_Z_SCORE = 4.3  # so does a step at that multiple of its gate, and this many spreads over it
EXTREME_RECORD = 0.15  # and a value beyond a long history's range by this share of it
MIN_SPREAD = 0.25  # of log block maxima, where a history is too short or constant to show it
SERIES_PENALTY = 1.1  # one of n series alerts by itself at a logit of this * log(1.6 n) ** 2
EVENT_MARGIN = 0.45  # logits that keep several heavy-tailed series within the false alarm rate
RATE_EXPONENT = 0.12  # the threshold falls with this power of `false_alarm_rate`

# Incidents
WARM_UP_EVENTS = 32  # of a key before it can alert; half as many if they span a week
SUSTAIN_SHARE = 0.35  # of the evidence for an alert: above it a deviation goes on
QUIET_EVENTS = 15  # without an alert, to close an incident ...
QUIET_SECONDS = 8 * HOUR  # ... or fewer, down to a quarter, if they span this time
DEBOUNCE_ALERTS = 3  # to open an incident among raw events
STEADY_VALUES = 60  # without a step, after which the next step is a new incident
ADAPT_SECONDS = 20 * HOUR  # a deviation that has lasted this long becomes normal
REMNANT_SHARE = 0.1  # a deviation has recovered if under this share of its peak is left
