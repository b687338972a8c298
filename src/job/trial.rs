//! Tries networks on tiles of tissue, through the same scaling and batches as a slide's windows.

use crate::bundle::{Bundle, Difference, Stage, Tile};
use crate::engine::{Answer, Device, Engine, NetworkError};

/// A network that does not give its bundle's known answer.
#[derive(Debug, thiserror::Error)]
#[error(
    "the known answer is wrong on {engine} ({device}): the network of stage {stage:?} {fault}. \
     Either this engine or device is at fault, or the stage has changed since `fimbria model calibrate`"
)]
pub struct WrongAnswer {
    engine: &'static str,
    device: &'static str,
    stage: String,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Network(#[from] NetworkError),
    #[error(
        "is off by {:.3} in class {:?}, and the tolerance is {tolerance}",
        found.root_mean_square, found.class
    )]
    Differs { found: Difference, tolerance: f64 },
}

/// Each tile's probabilities of every class, in order. `index` is the stage's place in its bundle.
pub fn answers(engine: &Engine, index: usize, stage: &Stage, tiles: &[&Tile]) -> Vec<Answer> {
    let windows: Vec<_> = tiles.iter().map(|tile| tile.window(stage)).collect();
    let windows: Vec<_> = windows.iter().map(Vec::as_slice).collect();
    engine.networks.run(index, &windows, &Vec::from_iter(0..stage.channel_count()))
}

/// Each stage's difference from the bundle's known answer, or none if it has none.
pub fn check(bundle: &Bundle, engine: &Engine) -> Result<Vec<Difference>, WrongAnswer> {
    let manifest = bundle.manifest();
    let (Some(known), Some(pin)) = (bundle.known_answer(), &manifest.known_answer) else {
        return Ok(Vec::new());
    };
    // One card may be at fault and not another, or one place in a batch.
    let lanes = if engine.device == Device::Cpu { 1 } else { engine.networks.lane_count() };
    let check = |index: usize, stage: &Stage| -> Result<Difference, Fault> {
        let known = known.of(stage).ok_or_else(|| NetworkError::Failed("it has none".into()))?;
        let tiles = vec![known.tile(); engine.networks.batch(index)];
        let mut worst = Difference::default();
        for answer in (0..lanes).flat_map(|_| answers(engine, index, stage, &tiles)) {
            let found = known.difference(stage, &answer?);
            if found.root_mean_square >= worst.root_mean_square {
                worst = found;
            }
        }
        if worst.root_mean_square > pin.tolerance {
            return Err(Fault::Differs { found: worst, tolerance: pin.tolerance });
        }
        Ok(worst)
    };
    let each = manifest.stages.iter().enumerate().map(|(index, stage)| {
        check(index, stage).map_err(|fault| WrongAnswer {
            engine: engine.name,
            device: engine.device.name(),
            stage: stage.name.clone(),
            fault,
        })
    });
    each.collect()
}
