//! The integrated GPUs from Skylake on, by the kernel's grouping of their PCI IDs. One ID is sold
//! under several names, so the model is the processor's generation.

use polydra_model::Precision;

use super::models::{Chip, Model, XE1};

const fn model(
    name: &'static str,
    product: &'static str,
    architecture: &'static str,
    precisions: &'static [Precision],
    device_ids: &'static [u16],
) -> Model {
    let chip = Chip { architecture, precisions, ecc: false, integrated: true };
    Model { device_ids, name, product, chip, gib: None, on_baseboard: false }
}

/// Only the GPUs with matrix engines have precisions.
pub const MODELS: &[Model] = &[
    model(
        "skylake",
        "Skylake graphics",
        "skl",
        &[],
        &[
            0x1902, 0x1906, 0x190a, 0x190b, 0x190e, 0x1912, 0x1913, 0x1915, 0x1916, 0x1917, 0x191a,
            0x191b, 0x191d, 0x191e, 0x1921, 0x1923, 0x1926, 0x1927, 0x192a, 0x192b, 0x192d, 0x1932,
            0x193a, 0x193b, 0x193d,
        ],
    ),
    model("apollolake", "Apollo Lake graphics", "apl", &[], &[0x5a84, 0x5a85]),
    model("geminilake", "Gemini Lake graphics", "glk", &[], &[0x3184, 0x3185]),
    model(
        "kabylake",
        "Kaby Lake graphics",
        "kbl",
        &[],
        &[
            0x5902, 0x5906, 0x5908, 0x590a, 0x590b, 0x590e, 0x5912, 0x5913, 0x5915, 0x5916, 0x5917,
            0x591a, 0x591b, 0x591d, 0x591e, 0x5921, 0x5923, 0x5926, 0x5927, 0x593b,
        ],
    ),
    model("amberlake", "Amber Lake graphics", "aml", &[], &[0x591c, 0x87c0, 0x87ca]),
    model(
        "coffeelake",
        "Coffee Lake graphics",
        "cfl",
        &[],
        &[
            0x3e90, 0x3e91, 0x3e92, 0x3e93, 0x3e94, 0x3e96, 0x3e98, 0x3e99, 0x3e9a, 0x3e9b, 0x3e9c,
            0x3ea5, 0x3ea6, 0x3ea7, 0x3ea8, 0x3ea9,
        ],
    ),
    model(
        "whiskeylake",
        "Whiskey Lake graphics",
        "whl",
        &[],
        &[0x3ea0, 0x3ea1, 0x3ea2, 0x3ea3, 0x3ea4],
    ),
    model(
        "cometlake",
        "Comet Lake graphics",
        "cml",
        &[],
        &[
            0x9b21, 0x9b41, 0x9ba2, 0x9ba4, 0x9ba5, 0x9ba8, 0x9baa, 0x9bac, 0x9bc2, 0x9bc4, 0x9bc5,
            0x9bc6, 0x9bc8, 0x9bca, 0x9bcc, 0x9be6, 0x9bf6,
        ],
    ),
    model(
        "icelake",
        "Ice Lake graphics",
        "icllp",
        &[],
        &[
            0x8a50, 0x8a51, 0x8a52, 0x8a53, 0x8a54, 0x8a56, 0x8a57, 0x8a58, 0x8a59, 0x8a5a, 0x8a5b,
            0x8a5c, 0x8a5d, 0x8a70, 0x8a71,
        ],
    ),
    model(
        "elkhartlake",
        "Elkhart Lake graphics",
        "ehl",
        &[],
        &[0x4541, 0x4551, 0x4555, 0x4557, 0x4570, 0x4571],
    ),
    model(
        "jasperlake",
        "Jasper Lake graphics",
        "jsl",
        &[],
        &[0x4e51, 0x4e55, 0x4e57, 0x4e61, 0x4e71],
    ),
    model(
        "tigerlake",
        "Tiger Lake graphics",
        "tgllp",
        &[],
        &[0x9a40, 0x9a49, 0x9a59, 0x9a60, 0x9a68, 0x9a70, 0x9a78, 0x9ac0, 0x9ac9, 0x9ad9, 0x9af8],
    ),
    model(
        "rocketlake",
        "Rocket Lake graphics",
        "rkl",
        &[],
        &[0x4c80, 0x4c8a, 0x4c8b, 0x4c8c, 0x4c90, 0x4c9a],
    ),
    model(
        "alderlake",
        "Alder Lake graphics",
        "adl-s",
        &[],
        &[0x4680, 0x4682, 0x4688, 0x468a, 0x468b, 0x4690, 0x4692, 0x4693],
    ),
    model(
        "alderlake",
        "Alder Lake graphics",
        "adl-p",
        &[],
        &[
            0x4626, 0x4628, 0x462a, 0x46a0, 0x46a1, 0x46a2, 0x46a3, 0x46a6, 0x46a8, 0x46aa, 0x46b0,
            0x46b1, 0x46b2, 0x46b3, 0x46c0, 0x46c1, 0x46c2, 0x46c3,
        ],
    ),
    model(
        "alderlake",
        "Alder Lake graphics",
        "adl-n",
        &[],
        &[0x46d0, 0x46d1, 0x46d2, 0x46d3, 0x46d4],
    ),
    model(
        "raptorlake",
        "Raptor Lake graphics",
        "rpl-s",
        &[],
        &[0xa780, 0xa781, 0xa782, 0xa783, 0xa788, 0xa789, 0xa78a, 0xa78b],
    ),
    model(
        "raptorlake",
        "Raptor Lake graphics",
        "rpl-p",
        &[],
        &[0xa720, 0xa721, 0xa7a0, 0xa7a1, 0xa7a8, 0xa7a9, 0xa7aa, 0xa7ab, 0xa7ac, 0xa7ad],
    ),
    model("meteorlake", "Meteor Lake graphics", "mtl-u", &[], &[0x7d40, 0x7d45, 0x7d60]),
    model("meteorlake", "Meteor Lake graphics", "mtl-h", &[], &[0x7d55, 0x7dd5]),
    model("arrowlake", "Arrow Lake graphics", "arl-s", &[], &[0x7d67, 0xb640]),
    model("arrowlake", "Arrow Lake graphics", "arl-u", &[], &[0x7d41]),
    model("arrowlake", "Arrow Lake graphics", "arl-h", XE1, &[0x7d51, 0x7dd1]),
    model("lunarlake", "Lunar Lake graphics", "lnl-m", XE1, &[0x6420, 0x64a0, 0x64b0]),
    model(
        "pantherlake",
        "Panther Lake graphics",
        "ptl-h",
        XE1,
        &[0xb080, 0xb081, 0xb082, 0xb083, 0xb084, 0xb085, 0xb086, 0xb087],
    ),
    model(
        "pantherlake",
        "Panther Lake graphics",
        "ptl-u",
        XE1,
        &[0xb090, 0xb091, 0xb092, 0xb0a0, 0xb0a1, 0xb0a2],
    ),
];
