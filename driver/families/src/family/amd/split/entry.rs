//! A GPU's journal entry, which exists from before we first switch its mode until we have switched
//! it back. The field names are a stored format.

use serde::{Deserialize, Serialize};

use super::modes::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The mode in which we found the GPU.
    pub before: Mode,
    /// The fixed layout that has been made. It outlasts a reboot, which the mode does not.
    pub layout: Option<Mode>,
    /// The layout to which a switch has begun.
    pub next: Option<Mode>,
}

impl Entry {
    pub fn new(before: Mode) -> Self {
        Self { before, layout: None, next: None }
    }

    /// The entry once a switch that had begun is known to have ended in this mode.
    pub fn settled(self, current: Mode) -> Self {
        let layout = self.next.filter(|next| *next == current).or(self.layout);
        Self { layout, next: None, ..self }
    }

    /// Whether the GPU, which is in this mode, lacks the layout that has been made.
    pub fn has_lost_layout(self, current: Mode) -> bool {
        self.layout.is_some_and(|layout| layout != current)
    }

    /// The mode that the GPU has while nothing holds it.
    pub fn at_rest(self) -> Mode {
        self.layout.unwrap_or(self.before)
    }

    /// Whether the GPU takes the mode of whichever part is held.
    pub fn follows_holders(self) -> bool {
        self.layout.is_none() && self.before == Mode::Spx
    }
}
