"""The tests that hold each class to the limits."""

from jaxpriv.report.section import Section
from jaxpriv.verdict.classes import ClassTest

_TEMPLATE = """
<section id="class-tests">
  <h2>Each class against the limits</h2>
  <p>Every attack ran within each class, and the one furthest from chance is shown{{
    ", for the ten worst of " ~ data | length | count ~ " classes" if data[10:] }}. The bounds are wide, because the
    worst of so many is partly luck. A class can fail the model, and need not be large enough to pass on its own.</p>
  <div class="wide"><table>
    <thead><tr><th>Class</th><th>Attack</th><th>AUC</th></tr></thead>
    <tbody>{% for test in (data | sort(attribute="sure_leak", reverse=true))[:10] %}
      {% set value, bounds = wording.auc(test.auc) %}
      <tr><td class="text">{{ test.label }}</td><td>{{ test.attack }}</td>
        <td>{{ value }} <small>{{ bounds }}</small></td></tr>{% endfor %}
    </tbody>
  </table></div>
</section>
"""

CLASS_TESTS = Section[list[ClassTest]](key="class_tests", by_subject=True, template=_TEMPLATE)
