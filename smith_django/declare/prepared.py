"""`PreparedStep`: what `run.prepare_step()` returns."""

from typing import TYPE_CHECKING, Annotated
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from smith_django.declare.context import describe_problems
from smith_django.declare.transitions import MAX_NAME
from smith_django.errors import InvalidInput

if TYPE_CHECKING:
    from smith_django.engine.split import ClaimedStep, ExecutedStep

MAX_TEXT = 2048


class PreparedStep(BaseModel):
    """Names one prepared step. It holds none of the run's content, and may be stored or sent to another process."""

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", defer_build=True)

    run_id: UUID
    step: Annotated[int, Field(ge=1, lt=2**31)]
    transition: Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
    #: The digest of the workflow's definition.
    definition: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    token: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]

    def dumps(self) -> str:
        return self.model_dump_json()

    @classmethod
    def loads(cls, text: str | bytes) -> PreparedStep:
        if not isinstance(text, str | bytes) or len(text) > MAX_TEXT:
            raise InvalidInput(f"Pass the text that dumps() returned, which has at most {MAX_TEXT:,} characters.")
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise InvalidInput(f"That is not what dumps() returned. {describe_problems(error, 1)}.") from None

    def claim(self) -> ClaimedStep:
        """Become the only one who may execute the step, in the caller's transaction if there is one."""
        from smith_django.engine import split

        return split.claim(self)

    def recover(self) -> ClaimedStep:
        """Claim the step even if someone has, provided that it never began. The earlier claim becomes void."""
        from smith_django.engine import split

        return split.claim(self, from_another=True)

    def execute(self) -> ExecutedStep:
        """Claim the step and execute it."""
        from smith_django.engine import split

        return split.execute(self)
