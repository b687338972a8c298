//! Which level a stage would read, or why none.

use serde::Serialize;

#[derive(Serialize)]
pub struct Choice {
    pub stage_spacing_um: f64,
    /// An index into the slide's levels.
    pub level: Option<usize>,
    /// Why there is no level, or what is missing from it.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

impl Choice {
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let fate = match (self.level, self.problems.is_empty()) {
            (Some(level), true) => format!("level {level} would be analysed"),
            (Some(level), false) => {
                format!("level {level} would be analysed, but can't clear the slide")
            }
            (None, _) => "the slide would not be assessed".into(),
        };
        let sentences = self.problems.iter().chain(&self.notes).map(|it| format!("    {it}"));
        [format!("  At {} µm, {fate}.", self.stage_spacing_um)].into_iter().chain(sentences)
    }
}
