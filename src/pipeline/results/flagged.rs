//! What is flagged of a finding, as against all its objects.

use fimbria_formats::findings::Outcome;

pub struct Flagged {
    pub count: u64,
    pub area_um2: f64,
}

impl Flagged {
    pub fn of(outcome: &Outcome, finding: &str) -> Self {
        // The totals count the objects that are left out of the list too.
        let total = outcome.findings.get(finding);
        if let Some((count, area_um2)) =
            total.and_then(|it| it.flagged_count.zip(it.flagged_area_um2))
        {
            return Self { count, area_um2 };
        }
        let objects = outcome.objects.iter().filter(|it| it.flagged && it.finding == finding);
        let (count, sum) =
            objects.fold((0, 0.0), |(count, sum), it| (count + 1, sum + it.area_um2));
        // To the six decimals that results state.
        Self { count, area_um2: (sum * 1e6).round() / 1e6 }
    }
}
