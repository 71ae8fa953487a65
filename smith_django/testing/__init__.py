"""Test workflows with scripted models: no key, no network and no waiting."""

# pytest imports this package for its plugin before Django is set up, and in projects that never set it up.
lazy from smith_django.testing.assertions import assert_status, assert_steps, assert_usage, assert_waiting
lazy from smith_django.testing.guard import RequestRefused, ScriptError
lazy from smith_django.testing.kit import Kit
lazy from smith_django.testing.replies import Say, call_tool, provider_error
lazy from smith_django.testing.runner import Runner
lazy from smith_django.testing.scripts import SentRequest
lazy from smith_django.testing.units import make_step, make_tool_call

__all__ = [
    "Kit",
    "RequestRefused",
    "Runner",
    "Say",
    "ScriptError",
    "SentRequest",
    "assert_status",
    "assert_steps",
    "assert_usage",
    "assert_waiting",
    "call_tool",
    "make_step",
    "make_tool_call",
    "provider_error",
]
