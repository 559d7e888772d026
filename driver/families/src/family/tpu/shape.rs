//! The shape of a slice or of a host's chips, such as `2x4` or `4x4x8`.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Shape(Vec<usize>);

impl Shape {
    /// The shape in which this many chips of one host are wired, or `None` if no host has so many.
    pub fn of_chips(count: usize, dimensions: usize) -> Option<Self> {
        let sides = match count {
            1 => [1, 1, 1],
            2 => [1, 2, 1],
            4 => [2, 2, 1],
            8 => [2, 4, 1],
            _ => return None,
        };
        Some(Self(sides.into_iter().take(dimensions).collect()))
    }

    pub fn chips(&self) -> usize {
        self.0.iter().product()
    }

    pub fn sides(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.0.get(axis).copied().unwrap_or(1))
    }

    /// How many of `part` lie along each axis, if they fill it.
    pub fn divided_by(&self, part: &Self) -> Option<Vec<usize>> {
        let axes = self.sides().into_iter().zip(part.sides());
        axes.map(|(whole, part)| whole.is_multiple_of(part).then_some(whole / part)).collect()
    }
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let side = |side: &str| side.parse().ok().filter(|side| (1..=1024).contains(side));
        let sides = text.split('x').map(side).collect::<Option<Vec<_>>>();
        let sides = sides.filter(|sides| matches!(sides.len(), 2 | 3));
        sides.map(Self).ok_or_else(|| {
            format!("{text:?} is not a TPU topology; expected one such as 2x4 or 4x4x8")
        })
    }
}

impl TryFrom<String> for Shape {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(usize::to_string).collect::<Vec<_>>().join("x"))
    }
}
