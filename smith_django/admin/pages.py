"""What every page shares: its permissions, its addresses and its frame."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from django.apps.registry import Apps
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.core.paginator import Page, Paginator
from django.db import models
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse

from smith_django import access
from smith_django.models import Run
from smith_django.templatetags.smith_admin import short_id

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

#: A breadcrumb's text and address.
type Crumb = tuple[Any, str]

#: What templates know as `may`.
PERMISSIONS = {
    "view": access.VIEW,
    "read": access.VIEW_CONTENT,
    "start": access.START,
    "signal": access.SIGNAL,
    "approve": access.APPROVE,
    "cancel": access.CANCEL,
    "retry": access.RETRY,
    "resolve": access.RESOLVE,
    "budget": access.BUDGET,
}


def allowed(request: HttpRequest, *permissions: str) -> bool:
    return all(access.permits(request.user, permission) for permission in permissions)


def require(request: HttpRequest, *permissions: str) -> None:
    if not allowed(request, *permissions):
        raise PermissionDenied


def get_run(request: HttpRequest, run_id: Any, *permissions: str) -> Run:
    require(request, access.VIEW, *permissions)
    return get_object_or_404(access.runs(request).without_payloads(), pk=run_id)


def url(site: admin.AdminSite, name: str, *args: Any) -> str:
    return reverse(f"admin:smith_django_{name}", args=args, current_app=site.name)


def route(site: admin.AdminSite, pattern: str, view: Callable[..., Any], name: str) -> URLPattern:
    """A view for the site's staff, which is handed the site after the request."""

    def on_site(request: HttpRequest, **arguments: Any) -> Any:
        return view(request, site, **arguments)

    return path(pattern, site.admin_view(on_site), name=f"smith_django_{name}")


def short_name(run: Run) -> str:
    return f"{run.workflow} {short_id(run.pk)}"


def run_crumbs(site: admin.AdminSite, run: Run | None = None) -> list[Crumb]:
    crumbs: list[Crumb] = [(Run._meta.verbose_name_plural, url(site, "run_changelist"))]
    return [*crumbs, (short_name(run), url(site, "run_change", run.pk))] if run else crumbs


def page_of(request: HttpRequest, rows: Any, size: int) -> Page[Any]:
    """For the rows of one run, which are few enough to count."""
    return Paginator(rows, size).get_page(request.GET.get("page"))


def render(
    request: HttpRequest, site: admin.AdminSite, template: str, title: Any, crumbs: Sequence[Crumb] = (), **context: Any
) -> HttpResponse:
    request.current_app = site.name
    frame = {
        "title": title,
        "crumbs": crumbs,
        "opts": Run._meta,
        "may": {name: allowed(request, permission) for name, permission in PERMISSIONS.items()},
    }
    return TemplateResponse(request, f"smith_django/{template}.html", site.each_context(request) | frame | context)


def section(name: str, title: Any) -> type[models.Model]:
    """A stand-in that earns a page its place in the admin's index. In a registry of its own, it has no table."""
    options = {"apps": Apps(), "app_label": "smith_django", "verbose_name": title, "verbose_name_plural": title}
    attributes = {"__module__": __name__, "Meta": type("Meta", (), options), "id": models.AutoField(primary_key=True)}
    return type(name, (models.Model,), attributes)


class ReadOnlyAdmin(ModelAdmin):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class SectionAdmin(ReadOnlyAdmin):
    """For a `section`: whoever may view runs may view it. A subclass gives all of its addresses."""

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return allowed(request, access.VIEW)
