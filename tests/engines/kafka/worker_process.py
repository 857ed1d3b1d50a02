"""What a worker process runs. The fork server imports this module, which takes seconds, once."""

import os
import sys

from quixstreams import Application

from demos.benchmarks.mock_kafka import patch_admin_calls
from odavg_stream.cli import main
from odavg_stream.engines.kafka import app, log, monitor_stream  # noqa: F401
from odavg_stream.engines.kafka.config import read_config
from tests.engines.kafka.messages import score_events

if "multiprocessing.forkserver" in sys.orig_argv[-1]:  # not while pytest collects
    score_events({"cpu": i % 7} for i in range(300))  # loads the compiled kernels


def run_process(function, arguments, log_path, environment):
    os.environ.update(environment)
    os.dup2(os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), 2)
    patch_admin_calls()
    log.PAGES_PER_CHUNK = 8  # so that a short stream has snapshots as well as journal pages
    function(arguments)


def run_command(arguments):
    main(["kafka", *arguments])


def run_application(arguments):
    """Run a user application that never commits."""
    address, config, directory = arguments
    application = Application(
        address,
        auto_offset_reset="earliest",
        commit_interval=3000,
        consumer_extra_config=read_config(config),
        state_dir=directory,
    )
    scored = monitor_stream(application.dataframe(application.topic("in")))
    scored.to_topic(application.topic("out"))
    application.run()
