//! A set of a picture's pixels, and the little morphology that outlines need.

#[derive(Clone)]
pub struct Mask {
    width: usize,
    /// Row by row.
    pub pixels: Vec<bool>,
}

impl Mask {
    /// Of the values that are not 0.
    pub fn of(values: &[u8], width: u32) -> Self {
        Self { width: width as usize, pixels: values.iter().map(|value| *value > 0).collect() }
    }

    pub fn with(self, other: &Self) -> Self {
        self.combined(other, |own, other| own | other)
    }

    pub fn within(self, other: &Self) -> Self {
        self.combined(other, |own, other| own & other)
    }

    pub fn without(self, other: &Self) -> Self {
        self.combined(other, |own, other| own & !other)
    }

    fn combined(mut self, other: &Self, rule: impl Fn(bool, bool) -> bool) -> Self {
        self.pixels
            .iter_mut()
            .zip(&other.pixels)
            .for_each(|(own, other)| *own = rule(*own, *other));
        self
    }

    fn inverted(mut self) -> Self {
        self.pixels.iter_mut().for_each(|pixel| *pixel = !*pixel);
        self
    }

    /// By a square.
    pub fn grown(&self, radius_px: usize) -> Self {
        let mut across = self.pixels.clone();
        for (to, from) in across.chunks_mut(self.width).zip(self.pixels.chunks(self.width)) {
            (1..=radius_px).for_each(|shift| spread(to, from, shift));
        }
        let mut pixels = across.clone();
        (1..=radius_px).for_each(|rows| spread(&mut pixels, &across, rows * self.width));
        Self { width: self.width, pixels }
    }

    /// With its holes and gaps of up to twice the radius filled.
    pub fn closed(&self, radius_px: usize) -> Self {
        self.grown(radius_px).inverted().grown(radius_px).inverted()
    }

    /// A line just outside it, so that a shape of one pixel is not covered.
    pub fn rim(&self, width_px: usize) -> Self {
        self.grown(width_px).without(self)
    }
}

/// Sets what lies `shift` before or after a pixel of `from`.
fn spread(to: &mut [bool], from: &[bool], shift: usize) {
    let shift = shift.min(from.len());
    to[shift..].iter_mut().zip(from).for_each(|(to, from)| *to |= from);
    to.iter_mut().zip(&from[shift..]).for_each(|(to, from)| *to |= from);
}
