"""Workarounds for two faults in how Quix Streams 3.28 handles a rebalance."""

from collections.abc import Callable
from typing import Any

from confluent_kafka import TopicPartition
from quixstreams.processing import ProcessingContext


def patch_consumer(quix: ProcessingContext) -> None:
    """Apply the workarounds to the consumer of one application."""
    subscribe, pause = quix.consumer.subscribe, quix.consumer.pause

    def subscribe_with_hook(*, on_lost: Callable[..., None], **options: Any) -> None:
        """Discard uncommitted work when the group session is lost.

        Quix would keep it, and fail if the same partitions were assigned again.
        """

        def discard_checkpoint(*arguments: Any) -> None:
            on_lost(*arguments)
            quix.checkpoint.close(revoking=True)  # aborts any Kafka transaction
            quix.init_checkpoint()

        subscribe(on_lost=discard_checkpoint, **options)

    def pause_twice(partitions: list[TopicPartition]) -> None:
        """Keep changelog messages from the main loop, where they raise `KeyError`.

        Quix pauses the changelog while librdkafka starts the fetchers of a new assignment. A start
        that overtakes the pause discards it as outdated, with no error. `pause` returns only after
        that start, so nothing can overtake a second call.
        """
        pause(partitions)
        pause(partitions)

    quix.consumer.subscribe = subscribe_with_hook  # type: ignore[assignment]
    quix.consumer.pause = pause_twice  # type: ignore[method-assign]
