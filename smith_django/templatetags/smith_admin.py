"""How the admin writes amounts, times and stored values."""

import json
from datetime import datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from django import template
from django.utils import formats, timezone
from django.utils.dateformat import format as format_date
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _

from smith_django import values
from smith_django.models import Evaluation, Receipt, Run, clock

register = template.Library()

#: Of one stored value, until the page is asked for everything.
MAX_LETTERS = 20_000
MAX_FIELDS = 50


@register.filter
def short_id(id: UUID) -> str:
    """Its beginning is the minute, by which a search finds it on the primary key. Its end is random."""
    return f"{id.hex[:8]}…{id.hex[-6:]}"


@register.filter
def number(count: float) -> str:
    return formats.number_format(round(count), force_grouping=True, use_l10n=True)


@register.filter
def percent(share: float | None) -> str:
    return "-" if share is None else formats.number_format(round(share * 100, 1), 1, use_l10n=True) + "%"


@register.filter
def money(amount: Decimal | float) -> str:
    """Dollars and cents; under a dollar, four places, or as many as it takes not to read as nothing."""
    exact = Decimal(f"{amount:.9f}")
    places = 2 if exact >= 1 or f"{exact:.9f}".endswith("0" * 7) else max(4, -exact.adjusted())
    return "$" + formats.number_format(Decimal(f"{exact:.{places}f}"), places, force_grouping=True, use_l10n=True)


@register.filter
def cost_of(run: Run) -> str:
    if run.unpriced_calls:
        return format_html('<abbr title="{}">≥ {}</abbr>', _("Some requests had no price."), money(run.cost))
    return money(run.cost)


@register.filter
def charge(receipt: Receipt) -> str:
    if receipt.status == Receipt.Status.HELD:
        return _("%s held") % money(receipt.cost_held)
    if receipt.cost is None:
        return _("no price") if receipt.status == Receipt.Status.SETTLED else money(0)
    return _("%s, estimated") % money(receipt.cost) if receipt.estimated else money(receipt.cost)


@register.filter
def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for size, unit in ((86400, _("%s d")), (3600, _("%s h")), (60, _("%s min")), (1, _("%s s"))):
        if seconds >= size:
            amount = round(seconds / size, 1)
            return unit % formats.number_format(amount, 1 if amount < 100 and amount % 1 else 0, use_l10n=True)
    return _("%s ms") % (round(seconds * 1000) if seconds >= 0.0005 or not seconds else "<1")


@register.filter
def lasted(start: datetime, end: datetime | None = None) -> str:
    return duration(max((end or clock.timestamp()).timestamp() - start.timestamp(), 0))


@register.filter
def moment(when: datetime | None) -> str:
    if when is None:
        return "-"
    local = timezone.localtime(when) if timezone.is_aware(when) else when
    text = format_date(local, "M j, H:i:s" if local.year == clock.timestamp().year else "M j Y, H:i:s")
    return format_html('<time datetime="{0}" title="{0}">{1}</time>', local.isoformat(timespec="milliseconds"), text)


@register.filter
def badge(status: str, label: Any = None) -> str:
    return format_html('<span class="smith-badge {}">{}</span>', status, label or Run.Status(status).label)


@register.filter
def verdict(evaluation: Evaluation) -> str:
    return badge("succeeded", _("Accepted")) if evaluation.accepted else badge("waiting", _("Rejected"))


@register.filter
def meter(share: float) -> str:
    return format_html(
        '<meter class="smith-meter" value="{}" low="0.75" high="0.95" optimum="0"></meter> {}%',
        f"{min(share, 1):.3f}",
        int(share * 100),
    )


@register.simple_tag(takes_context=True)
def stored(context: template.Context, value: Any, whole: bool = False) -> str:
    """Content as text, for a reader who may view it."""
    if not context["may"]["read"]:
        return format_html('<p class="smith-hidden">{}</p>', _("Hidden: you may not view the content of runs."))
    request = context["request"]
    whole = whole or "whole" in request.GET

    def block(value: Any, most: int) -> str:
        is_text = isinstance(value, str) and value != ""
        text = value.replace("\r\n", "\n") if is_text else _as_json(value)
        shown = values.printable(text if whole else text[:most])
        html = format_html('<pre class="smith-{}" dir="auto">{}</pre>', "text" if is_text else "code", shown)
        if whole or len(text) <= most:
            return html
        query = request.GET.copy()
        query["whole"] = "1"
        more = _("Show all %s characters") % number(len(text))
        return format_html('{}<a href="{}?{}">{}</a>', html, request.path, query.urlencode(), more)

    if not (isinstance(value, dict) and 0 < len(value) <= MAX_FIELDS):
        return block(value, MAX_LETTERS)
    fields = (
        (values.one_line(name if whole else name[:200]), block(each, MAX_LETTERS // 4)) for name, each in value.items()
    )
    return format_html('<dl class="smith-fields">{}</dl>', format_html_join("", "<dt>{}</dt><dd>{}</dd>", fields))


def _as_json(value: Any) -> str:
    compact = json.dumps(value, ensure_ascii=False)
    # Indenting is slow, and of no help to a value that is short or huge.
    return json.dumps(value, ensure_ascii=False, indent=2) if 60 < len(compact) < 10 * MAX_LETTERS else compact


@register.filter
def dotted_path(path: list[Any]) -> str:
    return values.one_line(".".join(map(str, path)))[:300]


register.filter(values.one_line)
