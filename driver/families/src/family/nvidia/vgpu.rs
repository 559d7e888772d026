//! A guest's virtual GPU. It has its board's PCI ID, and only its name tells which part of the
//! board it is.

use super::nvml::Gpu;

pub struct Vgpu<'a> {
    /// The product's name without the profile.
    pub board: &'a str,
    pub partition: String,
    pub gib: Option<u32>,
}

/// The virtual GPU that this is, if it is one. The name decides only where NVML does not say.
pub fn of(gpu: &Gpu) -> Option<Vgpu<'_>> {
    let product = gpu.product.as_deref().unwrap_or_default();
    let named = by_name(product);
    gpu.is_virtual
        .unwrap_or(named.is_some())
        .then(|| named.unwrap_or(Vgpu { board: product, partition: "vgpu".into(), gib: None }))
}

/// A name ends in the size and the series, as `A10-8Q` does. One that MIG backs has its count of
/// slices before them, as `A100-2-10C` has.
fn by_name(product: &str) -> Option<Vgpu<'_>> {
    let (before, last) = product.rsplit_once('-')?;
    let (size, series) = last.split_at(last.find(|c: char| !c.is_ascii_digit())?);
    let gib = size.parse().ok().filter(|_| series.starts_with(['A', 'B', 'C', 'Q']))?;
    let backed = before.rsplit_once('-').filter(|(_, slices)| slices.parse::<u8>().is_ok());
    let board = backed.map_or(before, |(board, _)| board);
    let partition = format!("vgpu{}", product.strip_prefix(board)?.to_ascii_lowercase());
    Some(Vgpu { board, partition, gib: Some(gib) })
}
