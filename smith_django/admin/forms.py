"""The forms of the actions. They only read what was typed: the verbs judge it."""

from datetime import date, time
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

from django import forms
from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist
from django.utils.translation import gettext_lazy as _
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from smith_django import values
from smith_django.declare import annotations
from smith_django.declare.artifacts import ArtifactRef

CONTEXT = "context."


class JSONField(forms.CharField):
    """Django's own takes `[]` and `{}` for blank, and fails on deep nesting."""

    widget = forms.Textarea({"rows": 4, "class": "smith-code", "spellcheck": "false"})

    def __init__(self, **options: Any) -> None:
        options["help_text"] = f"{options.get('help_text', '')} {_('Write it as JSON.')}".strip()
        super().__init__(**options)

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            return values.loads(text) if text else None
        except (ValueError, RecursionError) as error:
            raise forms.ValidationError(_("This is not JSON: %s.") % error) from None


class TextField(forms.CharField):
    widget = forms.Textarea({"rows": 3})

    def to_python(self, value: Any) -> Any:
        text = super().to_python(value)
        return text and text.replace("\r\n", "\n")  # browsers send every line break so


def field_for(declared: FieldInfo, label: Any, *, required: bool, files: bool = False) -> forms.Field:
    """A field for one of a pydantic model's. Left blank, it gives None."""
    hint = annotations.sole_type(declared.annotation)
    kind = hint.type
    options: dict[str, Any] = {"label": label, "required": required, "help_text": declared.description or ""}
    if allowed := (True, False) if kind is bool else annotations.choices(kind):
        known = {str(value): value for value in allowed}
        choices = [("", "---------"), *((text, text) for text in known)]
        return forms.TypedChoiceField(choices=choices, coerce=known.get, empty_value=None, **options)
    if kind is ArtifactRef and files:
        return forms.FileField(**options)
    if kind is str:
        return TextField(empty_value=None, **options)
    if kind in (int, float):
        return (forms.IntegerField if kind is int else forms.FloatField)(**options)
    if hint.is_a((Decimal, UUID, date, time)):
        return forms.CharField(empty_value=None, **options)
    return JSONField(**options)


class StartForm(forms.Form):
    key = forms.CharField(
        label=_("Key"),
        required=False,
        empty_value=None,
        help_text=_("The same workflow, owner and key always name the same run, so sending this twice starts one."),
    )
    owner = forms.CharField(
        label=_("Owner"), required=False, help_text=_("The username that the run acts for. Blank is nobody.")
    )
    ledgers = TextField(label=_("Ledgers"), required=False, help_text=_("The keys of shared budgets, one a line."))

    def __init__(self, model: type[BaseModel], offered: set[str], *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        asked = {
            CONTEXT + name: field_for(declared, name, required=declared.is_required(), files=True)
            for name, declared in model.model_fields.items()
        }
        self.fields = asked | {name: field for name, field in self.fields.items() if name in offered}

    def clean_owner(self) -> Any:
        users = get_user_model()
        try:
            name = self.cleaned_data["owner"]
            return users._default_manager.get(**{users.USERNAME_FIELD: name}) if name else None
        except ObjectDoesNotExist, ValueError:
            raise forms.ValidationError(_("No user has that name.")) from None

    def clean_ledgers(self) -> list[str]:
        return [key.strip() for key in self.cleaned_data["ledgers"].splitlines() if key.strip()]

    def arguments(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The input, with blank fields left to their defaults, and the options of `start`."""
        data = self.cleaned_data.items()
        given = {name.removeprefix(CONTEXT): value for name, value in data if name.startswith(CONTEXT)}
        options = {name: value for name, value in data if not name.startswith(CONTEXT)}
        return {name: value for name, value in given.items() if value is not None}, options


class SignalForm(forms.Form):
    #: With these two, a form that is sent twice or too late answers no other wait than the one it was shown for.
    key = forms.CharField(widget=forms.HiddenInput)
    token = forms.CharField(widget=forms.HiddenInput, required=False, empty_value=None)

    def __init__(self, into: FieldInfo | None, label: str, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if into is not None:
            optional = any(option.type is NoneType for option in annotations.resolve(into.annotation).options)
            self.fields["payload"] = field_for(into, label, required=not optional)


class ReasonForm(forms.Form):
    reason = TextField(label=_("Reason"), required=False, max_length=1000)


class RetryForm(forms.Form):
    #: The run as the operator saw it. It may since have been retried, and be held for another call.
    version = forms.IntegerField(widget=forms.HiddenInput)
    restart = forms.BooleanField(
        label=_("Begin the step again"),
        required=False,
        help_text=_(
            "Sets aside what the step has recorded, so its requests are paid for again and its tools run again."
        ),
    )


class BudgetForm(forms.Form):
    cost = forms.DecimalField(label=_("Cost, in US dollars"), required=False, min_value=0)
    tokens = forms.IntegerField(label=_("Tokens"), required=False, min_value=0)
    tool_calls = forms.IntegerField(label=_("Tool calls"), required=False, min_value=0)
    wall_clock = forms.FloatField(label=_("Running time, in seconds"), required=False, min_value=0)


class TextResultForm(forms.Form):
    result = TextField(label=_("Result"), help_text=_("What the tool returned, or what the model replied."))


class EffectResultForm(forms.Form):
    result = JSONField(
        label=_("Result"),
        required=False,
        help_text=_('The fields of the context that the effect would have set, with "route_to" if it routes.'),
    )
