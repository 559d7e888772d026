//! Which image an annotation lists for some devices.

use std::collections::BTreeMap;

use polydra_api::classes::Attributes;

use crate::pods::PLACEHOLDER;

/// Most specific first.
const KEYS: [&str; 3] = ["model", "architecture", "runtime"];

/// The image and the key that chose it. An error goes on from the annotation's name.
pub fn choose<'a>(
    annotation: &'a str,
    devices: &[Attributes],
) -> Result<(&'a str, &'a str), String> {
    let listed = parse(annotation)?;
    let mut chosen = BTreeMap::new();
    for device in devices {
        let keys: Vec<_> = KEYS.iter().map(|name| device.text(name)).collect();
        let Some((key, image)) = keys.iter().find_map(|key| listed.get_key_value(*key)) else {
            let known: Vec<_> = keys.into_iter().filter(|key| !key.is_empty()).collect();
            return Err(format!("lists no image for {}", known.join(" or ")));
        };
        chosen.entry(*image).or_insert(*key);
    }
    match Vec::from_iter(chosen)[..] {
        [one] => Ok(one),
        [] => Err("cannot be used, since the container has no Polydra device".into()),
        ref several => {
            let each: Vec<_> =
                several.iter().map(|(image, key)| format!("{key}={image}")).collect();
            Err(format!("lists different images for the container's devices: {}", each.join(", ")))
        }
    }
}

/// The admission policy reads it the same way.
fn parse(annotation: &str) -> Result<BTreeMap<&str, &str>, String> {
    let is_word = |text: &str, marks: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    let mut listed = BTreeMap::new();
    for entry in annotation.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        let pair = entry.split_once('=').map(|(key, image)| (key.trim(), image.trim()));
        let (key, image) = pair
            .filter(|(key, image)| is_word(key, "._-+") && is_word(image, "._-+/:@[]"))
            .filter(|(_, image)| *image != PLACEHOLDER)
            .ok_or_else(|| format!("has {entry:?}; expected KEY=IMAGE, with commas between"))?;
        if listed.insert(key, image).is_some_and(|other| other != image) {
            return Err(format!("lists different images for {key}"));
        }
    }
    Ok(listed)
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
        for (annotation, expected) in [
            ("run=r,arch=a,m1=m", ("m", "m1")),
            ("run=r,arch=a,m2=m", ("a", "arch")),
            (" other=o,\r\n run = h:5000/r:1@sha256:0 ,\n", ("h:5000/r:1@sha256:0", "run")),
        ] {
            assert_eq!(choose(annotation, &devices(&["m1"])), Ok(expected));
        }
        assert_eq!(choose("m1=same,run=same", &devices(&["m1", "m2"])), Ok(("same", "m1")));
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
            let error = choose(annotation, &devices(models)).unwrap_err();
            assert!(error.contains(expected), "{annotation}: {error}");
        }
    }
}
