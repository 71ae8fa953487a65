"""A runner for `manage.py test` that guards the whole suite, as the pytest plugin does."""

from typing import Any

from django.test.runner import DiscoverRunner, ParallelTestSuite, RemoteTestRunner

from smith_django.testing.guard import refusing_remote_requests


class _RemoteRunner(RemoteTestRunner):
    # A process that is spawned, and not forked, inherits no guard.
    def run(self, test: Any) -> Any:
        with refusing_remote_requests():
            return super().run(test)


class _ParallelSuite(ParallelTestSuite):
    runner_class = _RemoteRunner


class Runner(DiscoverRunner):
    """Set `TEST_RUNNER = "smith_django.testing.Runner"`, or inherit from it."""

    parallel_test_suite = _ParallelSuite

    def run_suite(self, suite: Any, **kwargs: Any) -> Any:
        with refusing_remote_requests():
            return super().run_suite(suite, **kwargs)
