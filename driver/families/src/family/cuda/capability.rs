//! What a compute capability says about a GPU.

use polydra_model::Device;
use polydra_model::Precision::{self, *};

pub fn set_capability(device: &mut Device, (major, minor): (i32, i32)) {
    device.architecture = format!("sm_{major}{minor}");
    device.precisions = precisions((major, minor));
}

fn precisions(capability: (i32, i32)) -> Vec<Precision> {
    let table = [
        (Fp64, [(8, 0), (9, 0), (10, 0), (10, 7)].contains(&capability)),
        (Tf32, capability >= (8, 0)),
        (Fp16, capability >= (7, 0)),
        (Bf16, capability >= (8, 0)),
        (Fp8, capability >= (8, 9)),
        (Fp6, capability >= (10, 0)),
        (Fp4, capability >= (10, 0)),
        (Int8, capability >= (7, 2) && capability != (10, 7)),
        (Int4, ((7, 5)..=(8, 9)).contains(&capability)),
    ];
    table.into_iter().filter_map(|(precision, has)| has.then_some(precision)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn support_does_not_grow_with_the_compute_capability() {
        assert_eq!(precisions((6, 1)), []);
        assert_eq!(precisions((7, 5)), [Fp16, Int8, Int4]);
        assert_eq!(precisions((8, 9)), [Tf32, Fp16, Bf16, Fp8, Int8, Int4]);
        assert_eq!(precisions((9, 0)), [Fp64, Tf32, Fp16, Bf16, Fp8, Int8]);
        assert_eq!(precisions((12, 0)), [Tf32, Fp16, Bf16, Fp8, Fp6, Fp4, Int8]);
    }
}
