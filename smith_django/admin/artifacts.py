"""Files that runs have stored. A file's name and digest are content, like its bytes."""

from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.template.defaultfilters import filesizeformat
from django.utils.translation import gettext_lazy as _

from smith_django import access, values
from smith_django.admin import filters
from smith_django.admin.pages import allowed, get_run, url
from smith_django.admin.records import RecordAdmin
from smith_django.errors import ArtifactUnavailable
from smith_django.models import Artifact
from smith_django.templatetags import smith_admin as show
lazy from smith_django import artifacts


class ArtifactAdmin(RecordAdmin):
    list_display = ("called", "content_type", "weight", "run_link", "created", "expires")
    list_filter = (filters.DateFilter,)
    search_fields = ("content_type", "digest")
    search_help_text = _("The id of a run, a content type, or a SHA-256 digest.")

    def as_content(self, term: str) -> Q:
        return Q(digest=term)

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        super().prepare(request, rows)
        if not allowed(request, access.VIEW_CONTENT):
            for artifact in rows:
                artifact.name = ""

    @admin.display(description=_("name"))
    def called(self, artifact: Artifact) -> str:
        return values.one_line(artifact.name) or show.short_id(artifact.pk)

    @admin.display(description=_("size"))
    def weight(self, artifact: Artifact) -> str:
        return filesizeformat(artifact.size)

    @admin.display(description=_("expires"))
    def expires(self, artifact: Artifact) -> str:
        return show.moment(artifact.expires_at)


def download(request: HttpRequest, site: admin.AdminSite, run_id: UUID, artifact_id: UUID) -> HttpResponseBase:
    run = get_run(request, run_id, access.VIEW_CONTENT)
    try:
        return artifacts.download(request, get_object_or_404(run.artifacts, pk=artifact_id))
    except ArtifactUnavailable as error:
        messages.error(request, str(error))
        return redirect(url(site, "run_change", run.pk) + "?tab=artifacts")
