//! What a request would take of a device's capacity, under the device's request policy.

use super::amount::Amount;
use super::fleet::Device;
use super::objects::{Amounts, Capacity, Range};

impl Capacity {
    /// `None` if its policy allows no amount that is so large.
    fn consumed_by(&self, asked: Option<Amount>) -> Option<Amount> {
        let Some(policy) = &self.request_policy else { return Some(asked.unwrap_or(self.value)) };
        let Some(asked) = asked else { return Some(policy.default.unwrap_or(self.value)) };
        match (&policy.valid_range, &policy.valid_values[..]) {
            (Some(Range { min, max, step }), _) => {
                let asked = asked.max(*min);
                let rounded = step.map_or(asked, |step| asked.up_to_step(*min, step));
                max.is_none_or(|max| rounded <= max).then_some(rounded)
            }
            (None, []) => Some(asked),
            (None, values) => values.iter().copied().find(|value| asked <= *value),
        }
    }

    /// The most that a request could still get.
    pub fn most(&self, used: Amount) -> Option<Amount> {
        let left = self.value - used;
        let policy = self.request_policy.as_deref();
        let most = match policy.map(|own| (&own.valid_range, &own.valid_values[..])) {
            Some((Some(Range { min, max, step }), _)) => {
                let most = max.map_or(left, |max| left.min(max));
                Some(step.map_or(most, |step| most.down_to_step(*min, step))).filter(|n| n >= min)
            }
            None | Some((None, [])) => Some(left),
            Some((None, values)) => values.iter().copied().filter(|value| *value <= left).max(),
        };
        most.filter(|most| *most > Amount::default())
    }
}

impl Device {
    /// Whether a request's name for a capacity means the one that the slice publishes so.
    fn is_same_capacity(&self, asked: &str, published: &str) -> bool {
        let is_qualified =
            |long: &str, short: &str| long.split_once('/') == Some((&*self.driver, short));
        asked == published
            || self.qualifies_capacity_names
                && (is_qualified(asked, published) || is_qualified(published, asked))
    }

    /// The capacity that a request means by this name, with its name in the slice.
    pub fn requested_capacity(&self, asked: &str) -> Option<(&String, &Capacity)> {
        self.spec.capacity.iter().find(|(published, _)| self.is_same_capacity(asked, published))
    }

    fn asked_of(&self, published: &str, asked: &Amounts) -> Option<Amount> {
        Some(*asked.iter().find(|(name, _)| self.is_same_capacity(name, published))?.1)
    }

    pub fn has_room(&self, asked: &Amounts, used: impl Fn(&str) -> Amount) -> bool {
        let has_room = |(name, capacity): (&String, &Capacity)| {
            let taken = capacity.consumed_by(self.asked_of(name, asked));
            taken.is_some_and(|taken| taken + used(name) <= capacity.value)
        };
        asked.keys().all(|name| self.requested_capacity(name).is_some())
            && self.spec.capacity.iter().all(has_room)
    }

    /// What a share for this request takes of one capacity.
    pub fn consumed(&self, name: &str, asked: &Amounts) -> Amount {
        let capacity = self.spec.capacity.get(name);
        capacity
            .and_then(|capacity| capacity.consumed_by(self.asked_of(name, asked)))
            .unwrap_or_default()
    }
}
