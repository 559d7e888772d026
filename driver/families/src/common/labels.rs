//! Node labels in a vendor's spelling, made from what the host says.

use polydra_model::Labels;

use super::names::is_label_value;

/// Adds a label, unless its value is unknown or the label is invalid. For one invalid label, the
/// API server would refuse them all.
pub fn put(labels: &mut Labels, key: impl Into<String>, value: Option<impl ToString>) {
    let (key, value) = (key.into(), value.map(|value| value.to_string()).unwrap_or_default());
    if is_label_value(&value) && key.split_once('/').is_some_and(|(_, name)| is_label_value(name)) {
        labels.insert(key, value);
    }
}

/// The value that all of these have, or `None` if they differ or there are none.
pub fn common<T: PartialEq>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values = values.into_iter();
    values.next().filter(|first| values.all(|other| other == *first))
}

pub fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_valid_labels_are_kept() {
        let (mut labels, long) = (Labels::new(), "x".repeat(64));
        for value in ["", "a b", "-a", "€", &long] {
            put(&mut labels, "acme.com/key", Some(value));
            put(&mut labels, format!("acme.com/{value}"), Some(1));
        }
        put(&mut labels, "acme.com/unknown", None::<u8>);
        put(&mut labels, "acme.com/gpu.count", Some(8));
        assert_eq!(labels, Labels::from([("acme.com/gpu.count".into(), "8".into())]));
    }
}
