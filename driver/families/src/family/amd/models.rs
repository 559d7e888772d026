//! What AMD's hardware does not say about itself.

use polydra_model::Precision::{self, *};

pub struct Model {
    device_ids: &'static [u16],
    /// The PCI revisions that are this model, for an ID that several products share. An empty list
    /// means any.
    revisions: &'static [u8],
    pub name: &'static str,
    pub architecture: &'static str,
    /// The memory of one PCI function. It is `None` for an APU, or if it is unknown.
    pub gib: Option<u32>,
}

const fn model(
    device_ids: &'static [u16],
    revisions: &'static [u8],
    name: &'static str,
    architecture: &'static str,
    gib: Option<u32>,
) -> Model {
    Model { device_ids, revisions, name, architecture, gib }
}

const ANY: &[u8] = &[];
const MI300X: &[u16] = &[0x74a1, 0x74a9, 0x74b5, 0x74bd];
const PHOENIX_780M: &[u8] = &[
    0x00, 0x02, 0x06, 0xc1, 0xc2, 0xc4, 0xc6, 0xc7, 0xc9, 0xcf, 0xd0, 0xd1, 0xd2, 0xd3, 0xd4, 0xd7,
    0xd9, 0xda, 0xdd,
];
const HAWK_POINT_780M: &[u8] = &[
    0x01, 0x03, 0x05, 0x06, 0xb0, 0xb1, 0xb2, 0xb3, 0xb4, 0xb5, 0xb6, 0xb9, 0xba, 0xbb, 0xc0, 0xc2,
    0xc4, 0xc5, 0xc7, 0xc9, 0xcb, 0xcc, 0xce, 0xd0, 0xd2, 0xd4, 0xd5, 0xd7, 0xd9, 0xdb, 0xdc, 0xde,
    0xf0, 0xf1, 0xf2,
];
const STRIX_HALO_8060S: &[u8] = &[0xc1, 0xc3, 0xc6, 0xd1];

/// The first match counts. An entry with no name covers the other products on its chip.
#[rustfmt::skip]
const MODELS: &[Model] = &[
    model(&[0x6860],                 ANY,              "mi25",      "gfx900",  Some(16)),
    model(&[0x738c],                 ANY,              "mi100",     "gfx908",  Some(32)),
    model(&[0x740f],                 ANY,              "mi210",     "gfx90a",  Some(64)),
    model(&[0x740c],                 ANY,              "mi250",     "gfx90a",  Some(64)),
    model(&[0x7408],                 ANY,              "mi250x",    "gfx90a",  Some(64)),
    model(&[0x74a0],                 ANY,              "mi300a",    "gfx942",  Some(128)),
    model(MI300X,                    ANY,              "mi300x",    "gfx942",  Some(192)),
    model(&[0x74a5, 0x74b9],         ANY,              "mi325x",    "gfx942",  Some(256)),
    model(&[0x74a2, 0x74a8, 0x74b6], ANY,              "mi308x",    "gfx942",  None),
    model(&[0x75a0, 0x75b0],         ANY,              "mi350x",    "gfx950",  Some(288)),
    model(&[0x75a3, 0x75b3],         ANY,              "mi355x",    "gfx950",  Some(288)),
    model(&[0x73bf],                 &[0xc0],          "rx6900xt",  "gfx1030", Some(16)),
    model(&[0x73bf],                 &[0xc1],          "rx6800xt",  "gfx1030", Some(16)),
    model(&[0x73bf],                 &[0xc3],          "rx6800",    "gfx1030", Some(16)),
    model(&[0x73bf],                 ANY,              "",          "gfx1030", None),
    model(&[0x73a1, 0x73ae],         ANY,              "v620",      "gfx1030", Some(32)),
    model(&[0x744c],                 &[0xc8],          "rx7900xtx", "gfx1100", Some(24)),
    model(&[0x744c],                 &[0xcc],          "rx7900xt",  "gfx1100", Some(20)),
    model(&[0x744c],                 ANY,              "",          "gfx1100", None),
    model(&[0x7448],                 ANY,              "w7900",     "gfx1100", Some(48)),
    model(&[0x7460, 0x7461],         ANY,              "v710",      "gfx1101", Some(28)),
    model(&[0x7550],                 &[0xc0],          "rx9070xt",  "gfx1201", Some(16)),
    model(&[0x7551],                 &[0xc0],          "r9700",     "gfx1201", Some(32)),
    model(&[0x7550, 0x7551],         ANY,              "",          "gfx1201", None),
    model(&[0x15bf],                 PHOENIX_780M,     "780m",      "gfx1103", None),
    model(&[0x1900],                 HAWK_POINT_780M,  "780m",      "gfx1103", None),
    model(&[0x15bf, 0x1900],         ANY,              "",          "gfx1103", None),
    model(&[0x1586],                 STRIX_HALO_8060S, "8060s",     "gfx1151", None),
    model(&[0x1586],                 ANY,              "",          "gfx1151", None),
];

pub fn find(device_id: u16, revision: Option<u8>) -> Option<&'static Model> {
    let has_revision = |model: &Model| {
        model.revisions == ANY
            || revision.is_some_and(|revision| model.revisions.contains(&revision))
    };
    MODELS.iter().find(|model| model.device_ids.contains(&device_id) && has_revision(model))
}

pub fn is_integrated(architecture: &str) -> bool {
    let chips = ["gfx902", "gfx909", "gfx90c", "gfx1033", "gfx1035", "gfx1036", "gfx1103"];
    chips.contains(&architecture) || architecture.starts_with("gfx115")
}

/// The formats that an architecture accelerates. One that is not listed gets none, because new
/// generations drop formats as well as add them.
pub fn precisions(architecture: &str) -> &'static [Precision] {
    match architecture {
        "gfx908" => &[Fp16, Bf16, Int8],
        "gfx90a" => &[Fp64, Fp16, Bf16, Int8],
        "gfx940" | "gfx941" | "gfx942" => &[Fp64, Tf32, Fp16, Bf16, Fp8Fnuz, Int8],
        "gfx950" => &[Fp64, Fp16, Bf16, Fp8, Fp6, Fp4, Int8],
        rdna3 if rdna3.starts_with("gfx11") => &[Fp16, Bf16, Int8],
        rdna4 if rdna4.starts_with("gfx120") => &[Fp16, Bf16, Fp8, Int8],
        _ => &[],
    }
}
