"""Plans and summaries in words, for those who must approve them."""

from __future__ import annotations

from mechtest.report import text
from mechtest.report.document import Fields, Paragraph, Report, Table, listing, number
from mechtest.sites.disclosure import NUMBERS_PER_ROW, first_forms, rows_needed
from mechtest.sites.plans import Plan
from mechtest.sites.recipe import recipe_of
from mechtest.sites.summaries import Summary


def plan_text(plan: Plan) -> str:
    recipe = recipe_of(plan)
    fields = [
        ("Treatment model", plan.formula_a),
        ("Treatment family", str(recipe.families[0])),
        ("Outcome model", plan.formula_y),
        ("Outcome family", str(recipe.families[1])),
        *([("Exposure", plan.exposure)] if plan.exposure else []),
        ("Flexible terms", ", ".join(map(":".join, plan.flexible)) or "none"),
    ]
    columns = [[name, listing(each, len(each))] for name, each in plan.levels.items()]
    columns += [
        [name, f"a number, about {center:g} with an SD of {scale:g}"]
        for name, (center, scale) in plan.scales.items()
    ]
    forms = {"full": False, "short": True} if recipe.flexible.width else {"full": False}
    sizes = [
        [
            form,
            number(recipe.numbers_sent[short]),
            number(rows_needed(recipe, first_forms(recipe, short))),
        ]
        for form, short in forms.items()
    ]
    blocks = [
        Table("Columns that each site needs", ["column", "values"], columns),
        Table("What a site would send", ["summary", "numbers", "rows needed"], sizes),
    ]
    return text.render(Report(f"Plan {plan.fingerprint}", [Fields(fields), *blocks]))


def summary_text(summary: Summary) -> str:
    rules = summary.rules
    incomplete = summary.incomplete
    fields = [
        ("Plan", summary.plan),
        ("Round", str(summary.round)),
        ("Rows used", number(summary.rows)),
        ("Rows withheld", number(summary.withheld)),
        (
            "Rows incomplete",
            f"under {rules.min_cell}" if incomplete is None else number(incomplete),
        ),
        ("Form", "short" if summary.short else "full"),
    ]
    contents = (
        f"The counts above, and {summary.sums.size:,} sums over the rows used: the mean of each "
        "column below, and for pairs of them the sum of their products about the means."
    )
    if summary.answer:
        contents += (
            f" Those were sent in round 1. New are {summary.latest.size:,} more of the same kind, "
            "with each row weighted by the coordinator's model of the outcome."
        )
    applied = [f"at least {rules.min_rows} rows, and one for every {NUMBERS_PER_ROW} sums"]
    if rules.min_cell > 1:
        applied.append(f"no cell of 1 to {rules.min_cell - 1} people in any table that they imply")
    if rules.max_leverage < 1:
        applied.append(f"no row with a leverage above {rules.max_leverage:g}")
    means = [
        [name, number(mean)] for name, mean in zip(summary.columns, summary.sums.means, strict=True)
    ]
    blocks = [
        Paragraph(contents, "What the file holds"),
        Paragraph(f"There are {'; '.join(applied)}.", "Rules that it meets"),
    ]
    table = Table("Columns (z is a number in the plan's standard units)", ["column", "mean"], means)
    return text.render(Report(f"Summary of {summary.site}", [Fields(fields), *blocks, table]))
