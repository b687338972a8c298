//! `objects.xml`: ASAP's annotations, with a group for each class.

use std::collections::BTreeMap;
use std::io::{self, Write};

use quick_xml::escape::escape;

use super::{NOT_ALL_OUTLINED, Shape, outlines_left_out};
use crate::results::{Inputs, description};

/// ASAP has no place for measurements, so they stand in the name.
pub fn write(inputs: &Inputs<'_>, shapes: &[Shape<'_>], out: &mut impl Write) -> io::Result<()> {
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(out, "<ASAP_Annotations>\n<Annotations>")?;
    let mut groups = BTreeMap::new();
    for shape in shapes {
        let (group, colour) = (escape(shape.class), hex::encode_upper(shape.colour));
        let name = match shape.object {
            Some((place, object)) => format!("{group} {place}: {}", description::of_object(object)),
            None if shape.class == NOT_ALL_OUTLINED => {
                format!("{group}: {} more", outlines_left_out(inputs))
            }
            None => group.to_string(),
        };
        writeln!(
            out,
            r##"<Annotation Name="{name}" Type="Polygon" PartOfGroup="{group}" Color="#{colour}"><Coordinates>"##
        )?;
        for (order, (x, y)) in shape.ring_px().into_iter().enumerate() {
            write!(out, r#"<Coordinate Order="{order}" X=""#)?;
            // Several times faster than `write!`, and there may be millions.
            serde_json::to_writer(&mut *out, &x)?;
            out.write_all(br#"" Y=""#)?;
            serde_json::to_writer(&mut *out, &y)?;
            out.write_all(b"\"/>\n")?;
        }
        writeln!(out, "</Coordinates></Annotation>")?;
        groups.insert(group, colour);
    }
    // ASAP drops the whole file if an annotation names a group that is not declared.
    writeln!(out, "</Annotations>\n<AnnotationGroups>")?;
    for (name, colour) in groups {
        writeln!(
            out,
            r##"<Group Name="{name}" PartOfGroup="None" Color="#{colour}"><Attributes/></Group>"##
        )?;
    }
    writeln!(out, "</AnnotationGroups>\n</ASAP_Annotations>")
}
