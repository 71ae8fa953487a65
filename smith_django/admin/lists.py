"""Lists of tables that may hold millions of rows: newest first, paged by id, and never counted."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db.models import Q
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from smith_django import access
from smith_django.admin.pages import ReadOnlyAdmin, allowed, url
from smith_django.models import Run
from smith_django.models.fields import light
from smith_django.templatetags.smith_admin import short_id

BEFORE = "before"
_SHORT_ID = re.compile(r"([0-9a-f]{8})(?:…|\.*)([0-9a-f]{6})")


def as_uuid(text: str) -> UUID | None:
    with suppress(ValueError):
        return UUID(text)
    return None


def ids_named(term: str) -> list[UUID]:
    """By a whole id, or by a `short_id`."""
    if not (short := _SHORT_ID.fullmatch(term.lower())):
        return [run_id] if (run_id := as_uuid(term)) else []
    minute = [UUID(short[1].ljust(32, digit)) for digit in "0f"]
    return list(Run.objects.filter(pk__range=minute, id__endswith=short[2]).values_list("pk", flat=True))


def attach_owners(runs: Iterable[Run]) -> None:
    """In one query, and with no join: the users may be in another database."""
    owners = get_user_model()._base_manager.in_bulk({run.owner_id for run in runs} - {None})
    for run in runs:
        Run.owner.field.set_cached_value(run, owners.get(run.owner_id))


class NewestFirst(ChangeList):
    def get_filters_params(self, params: Any = None) -> Any:
        return {name: value for name, value in super().get_filters_params(params).items() if name != BEFORE}

    def get_query_string(self, new_params: Any = None, remove: Any = None) -> str:
        return super().get_query_string({BEFORE: None} | (new_params or {}), remove)

    def get_ordering(self, request: HttpRequest, queryset: Any) -> list[Any]:
        return ["-pk"]

    def get_results(self, request: HttpRequest) -> None:
        rows, size = self.queryset, self.list_per_page
        if before := self.params.pop(BEFORE, None):  # and so a new search starts from the newest
            try:
                rows = rows.filter(pk__lt=self.opts.pk.to_python(before))
            except ValidationError as error:
                raise IncorrectLookupParameters(error) from None
        found = list(rows[: size + 1])
        self.result_list = found[:size]
        model_admin: Any = self.model_admin
        model_admin.prepare(request, self.result_list)
        self.newest_url = self.get_query_string() if before else None
        self.older_url = self.get_query_string({BEFORE: found[size - 1].pk}) if len(found) > size else None
        self.result_count = self.full_result_count = len(self.result_list)
        self.show_full_result_count = self.can_show_all = self.multi_page = False
        self.show_admin_actions = bool(found)


class ListAdmin(ReadOnlyAdmin):
    """For rows that are reached through a run."""

    change_list_template = "smith_django/list.html"
    list_per_page = 50
    show_facets = admin.ShowFacets.NEVER
    sortable_by = ()
    search_help_text = _("The id of a run, or the whole of a name.")

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return NewestFirst

    def get_queryset(self, request: HttpRequest) -> Any:
        return access.through_runs(request, light(self.model.objects.all()))

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        # Django would filter on any column, and `?input__contains=` would read content a letter at a time.
        filters: Any = self.list_filter
        return any(lookup in each.parameters() for each in filters)

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        term = search_term.strip()
        if term and not allowed(request, access.VIEW_CONTENT):
            queryset = queryset.exclude(self.as_content(term))
        return (queryset.filter(self.matching(term)) if term else queryset), False

    def matching(self, term: str) -> Q:
        if run_ids := ids_named(term):
            return Q(run__in=run_ids)
        return Q(*((name, term) for name in self.search_fields), _connector=Q.OR)

    def as_content(self, term: str) -> Q:
        """The rows in which the term is content, so that finding them would confirm a guess."""
        return Q()

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        title = {"title": str(self.opts.verbose_name_plural).capitalize()}
        return super().changelist_view(request, title | (extra_context or {}))

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        """Give a page of rows what their columns need of the request, or of other tables."""
        may_follow = allowed(request, access.VIEW)
        for row in rows:
            row.run_url = url(self.admin_site, "run_change", row.run_id) if may_follow and row.run_id else None

    @admin.display(description=_("run"))
    def run_link(self, row: Any) -> str | None:
        if row.run_id is None:
            return None
        name = format_html("<code>{}</code>", short_id(row.run_id))
        return format_html('<a href="{}">{}</a>', row.run_url, name) if row.run_url else name
