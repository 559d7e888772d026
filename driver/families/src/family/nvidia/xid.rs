//! What each XID means, by the immediate action in NVIDIA's XID catalogue.

use polydra_model::Reason::{Hardware, Link, Lost, Memory, NeedsReset};
use polydra_model::Severity::{Fatal, Harmless};
use polydra_model::Signal;

/// An XID that the catalogue does not clear is fatal.
pub fn signal(number: u64) -> Signal {
    let (severity, reason, detail) = match number {
        // The catalogue says to restart the application. 43 and 45 follow an application's end.
        8 | 11 | 13 | 25 | 31 | 32 | 39..=41 | 43 | 45 | 60 | 68..=72 | 75..=77 | 80 => {
            (Harmless, Hardware, "an application failed on it")
        }
        82..=86 | 88 | 89 | 96..=105 | 126..=135 | 139 => {
            (Harmless, Hardware, "an application failed on it")
        }
        94 => (Harmless, Memory, "a memory error ended one application and reached no other"),
        // The catalogue says to ignore these, or names no action for a mere notice.
        63 => (Harmless, Memory, "it has set a bad part of its memory aside"),
        92 => (Harmless, Memory, "it corrects many memory errors"),
        14
        | 37
        | 38
        | 44
        | 66
        | 67
        | 93
        | 106..=108
        | 121
        | 137
        | 141
        | 152
        | 153
        | 157
        | 160..=165 => (Harmless, Hardware, "its driver reports an event that needs no action"),
        154 => (Harmless, NeedsReset, "the recovery that it needs has changed"),

        48 | 64 | 95 | 140 | 171 | 172 => (Fatal, Memory, "an uncorrectable memory error"),
        74 | 136 | 144..=150 | 155 => (Fatal, Link, "an NVLink error"),
        79 => (Fatal, Lost, "it has fallen off the bus"),
        62 | 119 | 120 => (Fatal, NeedsReset, "its firmware has failed"),
        46 | 109 | 110 | 143 | 156 | 158 => (Fatal, NeedsReset, "an error that only a reset ends"),
        _ => (Fatal, Hardware, "its driver reports an error"),
    };
    Signal { severity, reason, code: format!("xid-{number}"), detail: detail.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_catalogue_clears_leaves_a_gpu_in_service() {
        let severity = |number| signal(number).severity;
        assert_eq!([8, 13, 32, 69, 92, 94, 121, 137, 139].map(severity), [Harmless; 9]);
        assert_eq!([48, 62, 64, 74, 79, 95, 109, 119, 9999].map(severity), [Fatal; 9]);
    }
}
