//! A `model` for hardware that no table lists.

/// The product's words run together in lower case, without `brands` and from the first word
/// about memory or form factor on: `Acme X100-SXM5-80GB` gives `x100`.
pub fn from_product(product: &str, brands: &[&str]) -> String {
    let product = product.to_ascii_lowercase();
    let is_packaging = |word: &str| {
        ["sxm", "hbm", "pcie", "nvl", "oam", "generation"]
            .iter()
            .any(|start| word.starts_with(start))
            || word.strip_suffix("gb").is_some_and(|size| size.parse::<u32>().is_ok())
    };
    product
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !brands.contains(word))
        .take_while(|word| !is_packaging(word))
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn keeps_the_words_that_name_the_model() {
        for (product, model) in [
            ("Acme X100 80GB HBM3", "x100"),
            ("Acme X100-SXM4-40GB", "x100"),
            ("Acme GB300", "gb300"),
            ("Acme RTX 4070 Ti", "rtx4070ti"),
            ("Acme RTX 6000 Ada Generation", "rtx6000ada"),
            ("", ""),
        ] {
            assert_eq!(super::from_product(product, &["acme"]), model);
        }
    }
}
