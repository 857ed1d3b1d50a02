"""Every hand-set constant of `fleet`."""

from odavg_stream.series.constants import DAY, MINUTE

# Incident groups
GROUP_SECONDS = 5 * MINUTE  # two incidents begin together if they are at most this far apart,
GROUP_INTERVALS = 2.5  # ... or this many intervals of their keys; more for a large group
SYMPTOM_SHARE = 0.05  # of an incident's reasons, for a feature to count as a symptom
COMMON_LABEL_SHARE = 0.75  # a label that more keys have does not relate two incidents

# Peers
SAMPLE_SECONDS = 15 * MINUTE  # keys are compared by their means over this time
MIN_PEERS = 3  # keys in a cluster
PEER_LEVEL_SHARE = 0.25  # peers' levels differ by at most this share, or twice it if they co-vary
PEER_TRIAL_SECONDS = DAY  # a key has to track its peers for this long before it can leave them
PEER_MIN_SHARE = 0.07  # a key has left its peers if it is this share of their level away,
PEER_SPREADS = 6.0  # ... and this many times as far as it was before, and as the others are,
PEER_RATE = 1 / 16  # ... by a moving average at this rate

# New keys
TRIAL_EVENTS = 2  # a new key is compared with its peers after each of its first events
ROLLOUT_SECONDS = 30 * MINUTE  # a new key replaces one that stops within this time of its start

# Feedback, in logits
MIN_EPISODE_LOGIT = -6.0  # of the scores that are remembered, in case a miss is reported
OFFSET_RANGE = (-4.0, 6.0)  # of the offset of a key's threshold
OFFSET_PRIOR = 1.5  # its standard deviation before any feedback
FEEDBACK_SLOPE = 0.7  # of the logistic curve for the chance that an episode is an incident
FEEDBACK_NOISE = 0.05  # the chance of a verdict that the logit does not explain
