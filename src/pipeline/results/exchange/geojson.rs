//! `objects.geojson`: a FeatureCollection with the properties that QuPath reads.

use std::io::{self, Write};

use serde_json::json;

use super::{Shape, outlines_left_out};
use crate::results::Inputs;

const FORMAT: u32 = 1;

/// A feature on each line. The coordinates are too many to go through `json!`.
pub fn write(inputs: &Inputs<'_>, shapes: &[Shape<'_>], out: &mut impl Write) -> io::Result<()> {
    let outcome = inputs.outcome;
    let about = json!({
        "format": FORMAT,
        "series_uid": outcome.series_uid,
        "verdict": inputs.verdict(),
        "not_read": outcome.coverage.shortfall(),
        "outlines_left_out": outlines_left_out(inputs),
        "intended_use": inputs.manifest.intended_use,
    });
    write!(out, r#"{{"type":"FeatureCollection","fimbria":{about},"features":["#)?;
    for (index, shape) in shapes.iter().enumerate() {
        let mut properties = json!({
            "objectType": "annotation",
            "classification": { "name": shape.class, "color": shape.colour },
            "isLocked": true,
        });
        if let Some((place, object)) = shape.object {
            properties["name"] = json!(place.to_string());
            properties["measurements"] =
                json!({ "probability": object.probability, "area_um2": object.area_um2 });
        }
        let mut ring = shape.ring_px();
        ring.extend(ring.first().copied());
        writeln!(out, "{}", if index == 0 { "" } else { "," })?;
        write!(out, r#"{{"type":"Feature","properties":{properties},"#)?;
        write!(out, r#""geometry":{{"type":"Polygon","coordinates":"#)?;
        serde_json::to_writer(&mut *out, &[ring])?;
        write!(out, "}}}}")?;
    }
    writeln!(out, "\n]}}")
}
