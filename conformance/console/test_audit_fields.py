"""A program reads the audit log's job, verdict and decision from fields, not from sentences."""

from console.samples import with_lesion
from console.test_reviews import review
from node.pacs import send
from node.samples import CLEAR
from support.edits import identity_of


def test_entries_carry_their_facts_as_fields(new_console, new_slide):
    def fields(event, *names):
        return [tuple(entry.get(name) for name in names) for entry in console.audit(event)]

    base = new_slide(with_lesion(0.8), spacing_um=0.5)
    with new_console(dicom={"quiet_s": 0.2}) as console:
        # The later level lacks the lesion, so its result is withheld.
        for slide in (base, new_slide(CLEAR, **identity_of(base))):
            send(console.port, slide.paths)
            console.settled()
        decisions = ["confirmed", "rejected", "withdrawn"]
        assert [review(console, 1, it).status for it in decisions] == [200] * 3
        analysed = fields("analysed", "job", "verdict", "issued")
        assert analysed == [(1, "suspicious", True), (2, "not_assessed", False)]
        assert fields("delivered", "job") == [(1,)]
        assert fields("reviewed", "job", "object", "decision") == [(1, 1, it) for it in decisions]
        assert console.command("audit", "verify").returncode == 0
