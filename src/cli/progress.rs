//! The bar that a command shows on a terminal while it works.

use fimbria_pipeline::analysis::{OnProgress, Progress};
use indicatif::{ProgressBar, ProgressStyle};

use super::Failure;

/// For work whose steps count blocks or bytes, which mean nothing to a user.
pub fn in_percent<T>(prefix: String, work: impl FnOnce(OnProgress<'_>) -> T) -> Result<T, Failure> {
    with_bar("{prefix} {msg:18!} {wide_bar} {percent:>3}% {eta:>4}", prefix, work)
}

/// For work whose steps count slides.
pub fn counted<T>(work: impl FnOnce(OnProgress<'_>) -> T) -> Result<T, Failure> {
    with_bar("{msg:20!} {wide_bar} {pos}/{len} {eta:>4}", String::new(), work)
}

fn with_bar<T>(
    template: &str,
    prefix: String,
    work: impl FnOnce(OnProgress<'_>) -> T,
) -> Result<T, Failure> {
    let style = ProgressStyle::with_template(template)?;
    let bar = ProgressBar::new(1).with_style(style).with_prefix(prefix);
    let ended = work(&|Progress { step, done, total }| {
        if bar.message() != step {
            bar.set_message(step.to_owned());
            bar.reset();
        }
        bar.set_length(total);
        bar.set_position(done);
    });
    bar.finish_and_clear();
    Ok(ended)
}
