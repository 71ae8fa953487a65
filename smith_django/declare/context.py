"""A workflow's context: validated on the way in, and always read from its serialised form."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, Literal

from django.core.files import File
from pydantic import BaseModel, Secret, SecretBytes, SecretStr, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, SchemaSerializer

from smith_django import conf, values
from smith_django.declare import annotations, templates, untrusted
from smith_django.declare.annotations import Hint, UndefinedName
from smith_django.declare.artifacts import ArtifactRef, instances_in, uploads_in
from smith_django.declare.wrapping import wrap_if_cut
from smith_django.errors import DeclarationError, InvalidContext, InvalidInput, TooLarge, suggest


def describe_problems(error: ValidationError, limit: int = 20) -> str:
    """Say what is wrong with each field, without quoting its value."""
    problems = "; ".join(
        f"{'.'.join(str(part)[:100] for part in problem['loc']) or 'the value'}: {_message(problem)}"
        for problem in error.errors(include_input=False, include_url=False)[:limit]
    )
    return values.one_line(problems)  # a key, and what some messages quote, are the sender's own text


def _message(problem: ErrorDetails) -> str:
    raised = problem.get("ctx", {}).get("error")
    if templates.is_in(getattr(raised, "args", ())):  # pydantic would give the template's repr
        return wrap_if_cut(templates.as_message(raised)[:2000])
    return problem["msg"][:2000]


class Snapshot[C: BaseModel]:
    """A context in its stored form, proven to read back."""

    #: The files that came with it, which whoever stores it must store too.
    uploads: Sequence[ArtifactRef] = ()

    def __init__(self, kind: ContextType[C], data: dict[str, Any], text: str | None = None) -> None:
        self.kind = kind
        self.data = data
        self.text = values.dumps(data) if text is None else text
        self._spare = [kind.load(self.text)]

    def take(self) -> C:
        """A model that nobody else has, validated from the serialised form."""
        try:
            return self._spare.pop()
        except IndexError:
            return self.kind.load(self.text)

    def updated(self, updates: Mapping[str, values.Json]) -> Snapshot[C]:
        """The context with some fields replaced by JSON values."""
        self.kind.refuse_unknown(updates)
        return self.kind.snapshot(self.kind.load(values.dumps({**self.data, **updates})))


class ContextType[C: BaseModel]:
    """Converts between a context model and what is stored."""

    def __init__(self, model: type[C]) -> None:
        self.model = model
        with suppress(UndefinedName):  # it is checked again by the system checks, and at its first use
            self.check()

    def check(self) -> list[type[BaseModel]]:
        """Refuse fields that would be lost or leaked. Returns the model and every model in it."""
        return _checked(self.model)

    @property
    def fields(self) -> dict[str, FieldInfo]:
        return self.model.model_fields

    @cached_property
    def _extra(self) -> Literal["forbid"] | None:
        # pydantic applies `extra` at every level, so a model that asks to keep unknown keys turns it off.
        keeps_extras = any(cls.model_config.get("extra") == "allow" for cls in self.check())
        return None if keeps_extras else "forbid"

    @cached_property
    def _serializer(self) -> SchemaSerializer:
        # The model's own would quietly turn a NaN in an untyped field into null.
        self.check()
        self.model.model_rebuild()
        return SchemaSerializer(self.model.__pydantic_core_schema__, {"ser_json_inf_nan": "constants"})

    def accept(self, given: C | Mapping[str, Any]) -> tuple[Snapshot[C], str]:
        """Validate a caller's input. The digest covers only what they set, as a default may be the time."""
        try:
            if isinstance(given, self.model):
                model = given
            elif isinstance(given, Mapping):
                self.refuse_unknown(given)
                model = self.model.model_validate(dict(given), by_name=True, extra=self._extra, strict=False)
            else:
                raise InvalidContext(f"Pass a {self.model.__name__} or a dict, not {type(given).__name__}.")
            snapshot = self.snapshot(model)
        except ValidationError as error:
            raise InvalidInput(self._explain(error)) from None
        except (InvalidContext, TooLarge) as error:
            raise InvalidInput(str(error)) from None
        return snapshot, values.digest({key: snapshot.data.get(key) for key in model.model_fields_set})

    def snapshot(self, model: C) -> Snapshot[C]:
        """Serialise a context, and prove that it reads back."""
        if not isinstance(model, self.model):
            raise InvalidContext(f"The context must be a {self.model.__name__}, not {type(model).__name__}.")
        self.refuse_unknown(model.model_fields_set)
        try:
            snapshot = self._dump(model)
        except InvalidContext:
            if next(instances_in(model, File), None) is None:
                raise
            raise InvalidContext(
                f"{self.model.__name__} holds a Django File. Assign step.put_artifact(file) in its place."
            ) from None
        if self._has_validators:
            snapshot = self._settled(snapshot)
        snapshot.uploads = uploads_in(model, snapshot.text)
        return snapshot

    def _settled(self, snapshot: Snapshot[C]) -> Snapshot[C]:
        # A validator runs at every read. One that tidies a value is applied once more; one that never rests is refused.
        for _ in range(2):
            if (again := self._dump(snapshot.take())).text == snapshot.text:
                return again
            before, snapshot = snapshot, again
        changed = [name for name, value in snapshot.data.items() if value != before.data.get(name)]
        if not changed:  # only the order of a set
            return snapshot
        raise InvalidContext(
            f"A validator of {self.model.__name__} changes {changed[0]!r} each time it runs, and stored values are "
            "validated at every read. Make it leave its own result alone, or convert the value in a step."
        )

    @cached_property
    def _has_validators(self) -> bool:
        schema = repr(self.model.__pydantic_core_schema__)
        return "'function-" in schema or "'post_init'" in schema

    def _dump(self, model: C) -> Snapshot[C]:
        try:
            data = self._serializer.to_python(model, mode="json", by_alias=False, round_trip=True, warnings=False)
            text = values.dumps(data)
        except (ValueError, TypeError, RecursionError) as error:
            raise InvalidContext(f"{self.model.__name__} cannot be stored as JSON: {error}.") from error
        values.check_limits(data, text, "The context", conf.settings().MAX_CONTEXT_BYTES)
        return Snapshot(self, data, text)

    def load(self, text: str) -> C:
        try:
            return self.model.model_validate_json(text, by_name=True, by_alias=False, extra=self._extra)
        except ValidationError as error:
            raise InvalidContext(self._explain(error)) from None

    def _explain(self, error: ValidationError) -> str:
        return f"Not a valid {self.model.__name__}: {describe_problems(error)}."

    def refuse_unknown(self, keys: Any) -> None:
        if self.model.model_config.get("extra") == "allow":
            return
        fields = self.fields
        for key in keys:
            if key not in fields and all(key not in (f.alias, f.validation_alias) for f in fields.values()):
                name = self.model.__name__
                raise InvalidContext(f"{name} has no field {str(key)[:100]!r}. {suggest(key, fields)}")


@cache
def _checked(root: type[BaseModel]) -> list[type[BaseModel]]:
    models = list(dict.fromkeys(hint.origin for hint in annotations.walk(Hint(root)) if hint.is_a(BaseModel)))
    for model in models:
        untrusted.check_attributes(model)
        for name, field in annotations.fields_of(model).items():
            where, parts = f"{model.__name__}.{name}", list(annotations.walk(field, into_models=False))
            if any(part.is_a((Secret, SecretStr, SecretBytes)) for part in parts):
                raise DeclarationError(
                    f"{where} is a secret, and would be stored as plain JSON. "
                    "Keep an id in the context and look the secret up, or override Workflow.credentials."
                )
            if model.model_fields[name].exclude:
                raise DeclarationError(
                    f"{where} has exclude=True, so it would be lost between steps. Remove that option."
                )
            untrusted.check_field(where, field)
    for model in models:  # last, so that the other checks are made at import wherever they can be
        untrusted.fields_of(model)
    return models
