//! Reads and replaces single fields of a protobuf message, and leaves every other byte as it is.
//! A generated type would drop the fields that a later Kubernetes adds.

use prost::{decode_length_delimiter, encode_length_delimiter};

/// The media type of Kubernetes API objects in protobuf form.
pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
/// The bytes that precede the envelope of each API object.
pub const MAGIC: &[u8] = b"k8s\0";
/// The number of the envelope's field that holds the object.
pub const OBJECT: u64 = 2;

// Protobuf's wire types, which are the low three bits of a field's key.
const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const LENGTH_DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

/// A message, as its fields in order. Only strings, bytes and messages can be read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(Vec<Field>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Field {
    key: u64,
    value: Vec<u8>,
}

impl Fields {
    /// Splits a message into its fields. Returns `None` if the bytes are not a whole message.
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let key = u64::try_from(decode_length_delimiter(&mut bytes).ok()?).ok()?;
            let length = match key & 7 {
                VARINT => bytes.iter().position(|byte| *byte < 0x80)? + 1,
                FIXED_64 => 8,
                LENGTH_DELIMITED => decode_length_delimiter(&mut bytes).ok()?,
                FIXED_32 => 4,
                _ => return None,
            };
            fields.push(Field { key, value: bytes.split_off(..length)?.to_vec() });
        }
        Some(Self(fields))
    }

    /// Returns each value of a repeated field, in order.
    pub fn all(&self, number: u64) -> impl Iterator<Item = &[u8]> {
        let key = number << 3 | LENGTH_DELIMITED;
        self.0.iter().filter(move |field| field.key == key).map(|field| field.value.as_slice())
    }

    /// Returns a string field, or `None` if it is absent or is not UTF-8.
    pub fn text(&self, number: u64) -> Option<&str> {
        str::from_utf8(self.all(number).last()?).ok()
    }

    /// Returns a nested message, or `None` if it is malformed. An absent message is an empty one.
    pub fn message(&self, number: u64) -> Option<Self> {
        Self::parse(self.all(number).last().unwrap_or_default())
    }

    /// Replaces all values of a field. The new values go at the end of the message.
    pub fn with(mut self, number: u64, values: impl IntoIterator<Item: Into<Vec<u8>>>) -> Self {
        let key = number << 3 | LENGTH_DELIMITED;
        self.0.retain(|field| field.key != key);
        self.0.extend(values.into_iter().map(|value| Field { key, value: value.into() }));
        self
    }

    /// Replaces a field whose type is an integer.
    pub fn with_integer(mut self, number: u64, integer: u64) -> Self {
        let (key, mut value) = (number << 3 | VARINT, Vec::new());
        prost::encoding::encode_varint(integer, &mut value);
        self.0.retain(|field| field.key != key);
        self.0.push(Field { key, value });
        self
    }
}

impl From<Fields> for Vec<u8> {
    fn from(message: Fields) -> Self {
        let mut bytes = Self::new();
        for Field { key, value } in message.0 {
            let length = (key & 7 == LENGTH_DELIMITED).then_some(value.len());
            for number in usize::try_from(key).into_iter().chain(length) {
                // Encoding fails only for lack of room, which a vector never has.
                let _ = encode_length_delimiter(number, &mut bytes);
            }
            bytes.extend(value);
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_of_every_kind_survive_the_replacement_of_another() {
        let others: &[u8] = b"\x08\x96\x01\x11abcdefgh\x1dabcd\x82\x01\x02hi";
        let message = Fields::parse(&[others, b"\x22\x03old"].concat()).unwrap();
        assert_eq!((message.text(16), message.text(4)), (Some("hi"), Some("old")));
        let replaced = Vec::from(message.with(4, ["a", "b"]));
        assert_eq!(replaced, [others, b"\x22\x01a\x22\x01b"].concat());
    }

    #[test]
    fn an_integer_is_written_as_a_varint() {
        assert_eq!(Vec::from(Fields::default().with_integer(1, 150)), b"\x08\x96\x01");
    }

    #[test]
    fn a_message_that_is_cut_short_is_none() {
        for bytes in [&b"\x22\x03ol"[..], b"\x08\x96", b"\x11abc", b"\x82", b"{}"] {
            assert_eq!(Fields::parse(bytes), None, "{bytes:?}");
        }
    }
}
