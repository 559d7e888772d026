//! The spelling of a MIG profile in a `mig-parted` file.

/// The profile as NVML spells it, or `None` if the text is no profile. `3c.3g.40gb` is `3g.40gb`,
/// since its compute instance fills the GPU instance.
pub fn normalize(text: &str) -> Option<String> {
    let (sizes, suffix) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
    let is_in_suffix = |letter: char| letter.is_ascii_alphanumeric() || ".,".contains(letter);
    if suffix.get(1..).is_some_and(|words| words.is_empty() || !words.chars().all(is_in_suffix)) {
        return None;
    }
    let number = |word: &str, unit| word.strip_suffix(unit)?.parse::<u32>().ok();
    let (compute, slices, gib) = match Vec::from_iter(sizes.split('.'))[..] {
        [slices, gib] => (None, number(slices, "g")?, number(gib, "gb")?),
        [compute, slices, gib] => {
            (Some(number(compute, "c")?), number(slices, "g")?, number(gib, "gb")?)
        }
        _ => return None,
    };
    let prefix = compute.filter(|compute| *compute != slices).map(|compute| format!("{compute}c."));
    Some(format!("{}{slices}g.{gib}gb{suffix}", prefix.unwrap_or_default()))
}

/// Whether a normalized profile is a compute instance that takes only a part of its GPU instance.
pub fn is_partial(profile: &str) -> bool {
    profile.split('.').next().is_some_and(|first| first.ends_with('c'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn profiles_get_the_spelling_of_nvml() {
        for same in ["1g.10gb", "1g.10gb+me", "1g.24gb-me", "2g.48gb+me.all", "1c.3g.40gb"] {
            assert_eq!(normalize(same).as_deref(), Some(same));
            assert_eq!(is_partial(same), same == "1c.3g.40gb");
        }
        assert_eq!(normalize("1c.1g.5gb+me").as_deref(), Some("1g.5gb+me"));
        for bad in ["", "1g", "1g.10", "1g.10gb.me", "1g.10gb+", "1g.10gb+me-me", "1G.10GB", "+é"]
        {
            assert_eq!(normalize(bad), None, "{bad}");
        }
    }
}
