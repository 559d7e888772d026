//! One entry of a file that says who has which device.

pub struct Holding {
    /// Names the claim or the pod, as the subject of a sentence.
    pub holder: String,
    /// `None` if it is not known which of the family's devices it has.
    pub device: Option<String>,
}
