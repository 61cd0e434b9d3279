import pytest

from mechtest.report.document import Fields, Notes, Paragraph, Report, Table
from mechtest.report.summary import Summary


@pytest.fixture(scope="session")
def awkward():
    return "<b>age</b> & 5%_$x$ | y"


@pytest.fixture(scope="session")
def everywhere():
    """A summary that has the given text in each of the ten places where text can go."""

    def build(text):
        blocks = [
            Fields([(text, text)]),
            Table(text, [text, "p"], [[text, "0.5"]]),
            Paragraph(text, title=text),
            Notes([text, text]),
        ]
        return Summary(Report(text, blocks))

    return build
