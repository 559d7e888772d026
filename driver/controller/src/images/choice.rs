//! Which image an annotation lists for some devices.

use std::collections::BTreeMap;

use polydra_api::classes::Attributes;
use polydra_api::placement::IMAGE_PLACEHOLDER;

/// The attributes whose values an annotation may use as keys, with the most specific first.
const KEYS: [&str; 3] = ["model", "architecture", "runtime"];

/// One entry of an annotation.
#[derive(Debug, PartialEq)]
pub struct Choice<'a> {
    pub image: &'a str,
    /// The attribute value that the image is listed for.
    pub key: &'a str,
}

/// Why an annotation gives no image. Each message continues the words "annotation NAME".
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoImage {
    #[error("is missing")]
    MissingAnnotation,
    #[error("has {0:?}; expected KEY=IMAGE, with commas between")]
    InvalidEntry(String),
    #[error("lists different images for {0}")]
    RepeatedKey(String),
    /// None of a device's attribute values, which this lists, is a key.
    #[error("lists no image for {}", .0.join(" or "))]
    NotListed(Vec<String>),
    #[error("cannot be used, since the container has no Polydra device")]
    NoDevices,
    /// The devices match several entries, which this lists.
    #[error("lists different images for the container's devices: {}", .0.join(", "))]
    Ambiguous(Vec<String>),
}

/// The one image that suits all of the devices. Each device goes by its most specific key.
pub fn choose<'a>(annotation: &'a str, devices: &[Attributes]) -> Result<Choice<'a>, NoImage> {
    let images = parse(annotation)?;
    let mut key_by_image = BTreeMap::new();
    for device in devices {
        let keys = KEYS.map(|attribute| device.text(attribute));
        let Some((key, image)) = keys.iter().find_map(|key| images.get_key_value(*key)) else {
            let known = keys.into_iter().filter(|key| !key.is_empty());
            return Err(NoImage::NotListed(known.map(String::from).collect()));
        };
        key_by_image.entry(*image).or_insert(*key);
    }
    match Vec::from_iter(key_by_image)[..] {
        [(image, key)] => Ok(Choice { image, key }),
        [] => Err(NoImage::NoDevices),
        ref several => {
            let entries = several.iter().map(|(image, key)| format!("{key}={image}"));
            Err(NoImage::Ambiguous(entries.collect()))
        }
    }
}

/// The images of an annotation, by key.
fn parse(annotation: &str) -> Result<BTreeMap<&str, &str>, NoImage> {
    let mut images = BTreeMap::new();
    for entry in entries(annotation) {
        let Choice { image, key } = entry?;
        if images.insert(key, image).is_some_and(|other| other != image) {
            return Err(NoImage::RepeatedKey(key.into()));
        }
    }
    Ok(images)
}

/// Each entry of an annotation. The chart's admission policy reads them in the same way.
pub fn entries(annotation: &str) -> impl Iterator<Item = Result<Choice<'_>, NoImage>> {
    let is_made_of = |text: &str, punctuation: &str| {
        let is_allowed =
            |letter: char| letter.is_ascii_alphanumeric() || punctuation.contains(letter);
        !text.is_empty() && text.chars().all(is_allowed)
    };
    annotation.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(move |entry| {
        let pair = entry.split_once('=').map(|(key, image)| (key.trim(), image.trim()));
        pair.filter(|(key, image)| is_made_of(key, "._-+") && is_made_of(image, "._-+/:@[]"))
            .filter(|(_, image)| *image != IMAGE_PLACEHOLDER)
            .map(|(key, image)| Choice { image, key })
            .ok_or_else(|| NoImage::InvalidEntry(entry.into()))
    })
}

#[cfg(test)]
mod tests {
    use polydra_model::Value;

    use super::*;

    fn devices(models: &[&str]) -> Vec<Attributes> {
        let device = |model: &&str| {
            let facts = KEYS.into_iter().zip([model, "arch", "run"]);
            Attributes(facts.map(|(name, text)| (name.into(), Value::text(text))).collect())
        };
        models.iter().map(device).collect()
    }

    #[test]
    fn the_most_specific_key_wins_wherever_it_stands() {
        for (annotation, image, key) in [
            ("run=r,arch=a,m1=m", "m", "m1"),
            ("run=r,arch=a,m2=m", "a", "arch"),
            (" other=o,\r\n run = h:5000/r:1@sha256:0 ,\n", "h:5000/r:1@sha256:0", "run"),
        ] {
            assert_eq!(choose(annotation, &devices(&["m1"])), Ok(Choice { image, key }));
        }
        assert_eq!(
            choose("m1=same,run=same", &devices(&["m1", "m2"])),
            Ok(Choice { image: "same", key: "m1" })
        );
    }

    #[test]
    fn any_doubt_gives_no_image() {
        for (annotation, models, expected) in [
            ("other=o", &["m1"][..], "lists no image for m1 or arch or run"),
            ("", &[""], "lists no image for arch or run"),
            ("m1=m", &["m1", "m2"], "lists no image for m2"),
            ("m1=m,run=r", &["m1", "m2"], "devices: m1=m, run=r"),
            ("run=a,run=b", &["m1"], "lists different images for run"),
            ("run=r", &[], "has no Polydra device"),
            ("run=r,m1:m", &["m1"], "has \"m1:m\"; expected KEY=IMAGE"),
            ("run=r;m1=m", &["m1"], "expected KEY=IMAGE"),
            ("run=r\nm1=m", &["m1"], "expected KEY=IMAGE"),
            ("=r", &[""], "expected KEY=IMAGE"),
            ("run=BY-ACCELERATOR", &["m1"], "expected KEY=IMAGE"),
        ] {
            let error = choose(annotation, &devices(models)).unwrap_err().to_string();
            assert!(error.contains(expected), "{annotation}: {error}");
        }
    }
}
