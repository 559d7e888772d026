//! What a request would take of a device's capacity, under the device's request policy.

use polydra_kubernetes::objects::{Capacity, Quantities, ValidRange};
use polydra_model::Quantity;

use super::device::Device;

/// What a request takes of a capacity, given what it asks for. Returns `None` if the policy allows
/// no amount that is so large.
fn consumed(capacity: &Capacity, asked: Option<Quantity>) -> Option<Quantity> {
    let Some(policy) = &capacity.request_policy else {
        return Some(asked.unwrap_or(capacity.value));
    };
    let Some(asked) = asked else { return Some(policy.default.unwrap_or(capacity.value)) };
    match (&policy.valid_range, &policy.valid_values[..]) {
        (Some(ValidRange { min, max, step }), _) => {
            let asked = asked.max(*min);
            let rounded = step.map_or(asked, |step| asked.up_to_step(*min, step));
            max.is_none_or(|max| rounded <= max).then_some(rounded)
        }
        (None, []) => Some(asked),
        (None, values) => values.iter().copied().find(|value| asked <= *value),
    }
}

/// The most that one more request could get of a capacity, or `None` if it could get nothing.
pub fn most_available(capacity: &Capacity, used: Quantity) -> Option<Quantity> {
    let left = capacity.value - used;
    let policy = capacity.request_policy.as_deref();
    let most = match policy.map(|policy| (&policy.valid_range, &policy.valid_values[..])) {
        Some((Some(ValidRange { min, max, step }), _)) => {
            let most = max.map_or(left, |max| left.min(max));
            let rounded = step.map_or(most, |step| most.down_to_step(*min, step));
            (rounded >= *min).then_some(rounded)
        }
        None | Some((None, [])) => Some(left),
        Some((None, values)) => values.iter().copied().filter(|value| *value <= left).max(),
    };
    most.filter(|most| *most > Quantity::ZERO)
}

impl Device {
    /// The capacity that a request means by this name, after its name in the slice.
    pub fn requested_capacity(&self, asked: &str) -> Option<(&String, &Capacity)> {
        self.spec.capacity.iter().find(|(published, _)| self.is_same_capacity(asked, published))
    }

    /// Whether the device can give what a request asks for, when `used` of each capacity is taken.
    pub fn has_room(&self, asked: &Quantities, used: impl Fn(&str) -> Quantity) -> bool {
        let has_room = |(name, capacity): (&String, &Capacity)| {
            let taken = consumed(capacity, self.asked_of(name, asked));
            taken.is_some_and(|taken| taken + used(name) <= capacity.value)
        };
        asked.keys().all(|name| self.requested_capacity(name).is_some())
            && self.spec.capacity.iter().all(has_room)
    }

    /// What a share for a request takes of the named capacity.
    pub fn consumed(&self, name: &str, asked: &Quantities) -> Quantity {
        let capacity = self.spec.capacity.get(name);
        let amount = capacity.and_then(|capacity| consumed(capacity, self.asked_of(name, asked)));
        amount.unwrap_or_default()
    }

    fn asked_of(&self, published: &str, asked: &Quantities) -> Option<Quantity> {
        let (_, amount) = asked.iter().find(|(name, _)| self.is_same_capacity(name, published))?;
        Some(*amount)
    }

    /// Whether a request's name for a capacity and a slice's name mean the same.
    fn is_same_capacity(&self, asked: &str, published: &str) -> bool {
        let is_qualified =
            |long: &str, short: &str| long.split_once('/') == Some((&*self.driver, short));
        asked == published
            || self.qualifies_capacity_names
                && (is_qualified(asked, published) || is_qualified(published, asked))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_rounds_requests_up_and_what_is_left_down() {
        let range = json!({"validRange": {"min": "10", "max": "50", "step": "20"}});
        let values = json!({"validValues": ["10", "40"]});
        // Each case has the policy, what 35 takes, what 60 takes, and the most with 45 left.
        for (policy, expected) in [
            (json!(null), [Some(35), Some(60), Some(45)]),
            (range, [Some(50), None, Some(30)]),
            (values, [Some(40), None, Some(40)]),
        ] {
            let capacity = json!({"value": "80", "requestPolicy": policy});
            let capacity = serde_json::from_value(capacity).unwrap();
            let found = [
                consumed(&capacity, Some(35.into())),
                consumed(&capacity, Some(60.into())),
                most_available(&capacity, 35.into()),
            ];
            assert_eq!(found, expected.map(|amount| amount.map(Quantity::from)), "{policy}");
        }
    }
}
