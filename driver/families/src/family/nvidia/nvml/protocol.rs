//! The messages between the parent and the NVML process, and the child's end of their socket.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::calls::{Call, Failure};
use super::report::Report;

pub const CHILD_ARGUMENT: &str = "--nvml-child";
/// Stands among the child's arguments for a GPU that it must not open.
pub const LENT: &str = "-";

pub type ReportResult = Result<Report, String>;
pub type Reply = Result<serde_json::Value, Failure>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Report,
    Call { id: u64, bus_id: String, call: Call, within: Duration },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    Answer(ReportResult),
    Reply {
        id: u64,
        result: Reply,
    },
    /// Without a GPU instance, it concerns the whole GPU.
    Xid {
        bus_id: String,
        gpu_instance: Option<u32>,
        number: u64,
    },
    /// The wait for an XID failed, or the GPU that one names did not answer, as when it is lost.
    WaitFailed,
}

#[derive(Clone)]
pub struct Parent(pub Arc<Mutex<UnixStream>>);

impl Parent {
    pub fn tell(&self, message: &Message) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write_all(&line)
    }
}
