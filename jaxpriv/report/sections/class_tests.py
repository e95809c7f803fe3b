"""The tests that hold each class, and each subgroup that the user named, to the limits."""

from collections.abc import Iterator

from jaxpriv.errors import shortened
from jaxpriv.report import wording
from jaxpriv.report.section import ReportView, Section
from jaxpriv.verdict.classes import SUBGROUPS_CHECK, ClassTest

_TEMPLATE = """
<section id="{{ noun }}-tests">
  <h2>Each {{ noun }} against the limits</h2>
  <p>Every attack ran within each {{ noun }}, and the one furthest from chance is shown. The bounds are wide, because
    the worst of so many is partly luck. A {{ noun }} can fail the model, and need not be large enough to pass on its
    own.</p>
  {% for name, tests in data | groupby("subject") if name in report.shown %}
  {{ parts.subject_title(report, name) }}
  <div class="wide"><table>
    <thead><tr><th>{{ noun | capitalize }}</th><th>Attack</th><th>AUC</th></tr></thead>
    <tbody>{% for test in (tests | sort(attribute="sure_leak", reverse=true))[:10] %}
      {% set value, bounds = wording.auc(test.auc) %}
      <tr><td class="text">{{ test.label }}</td><td>{{ test.attack }}</td>
        <td>{{ value }} <small>{{ bounds }}</small></td></tr>{% endfor %}
    </tbody>
  </table></div>
  {% if tests[10:] %}<p class="aside">These are the ten worst of {{ tests | length | count }}.</p>{% endif %}
  {% endfor %}
</section>
"""


def _worst(tests: list[ClassTest]) -> ClassTest:
    return max(tests, key=lambda test: test.sure_leak)


def _summary(tests: list[ClassTest], _: ReportView) -> Iterator[str]:
    worst = _worst(tests)
    yield (
        f"The worst subgroup is '{shortened(worst.label)}', where {worst.attack} has an AUC of "
        f"{wording.cell(wording.auc(worst.auc))}."
    )


CLASS_TESTS = Section[list[ClassTest]](
    key="class_tests", by_subject=True, template=_TEMPLATE, page_values=lambda *_: {"noun": "class"}
)
SUBGROUP_TESTS = Section[list[ClassTest]](
    key="subgroup_tests",
    by_subject=True,
    advice={SUBGROUPS_CHECK: "Name the subgroups by a field with fewer values, which both sides spell alike."},
    standouts=lambda tests: [_worst(tests).subject],
    template=_TEMPLATE,
    page_values=lambda *_: {"noun": "subgroup"},
    summary=_summary,
)
