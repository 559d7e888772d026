//! Requests to the kernel's routing service, in the network namespace where the socket was opened.

use std::io;

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkHeader, NetlinkMessage, NetlinkPayload,
};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_sys::protocols::NETLINK_ROUTE;
use netlink_sys::{Socket, SocketAddr};

/// A blocking `NETLINK_ROUTE` socket.
pub struct Netlink(Socket);

impl Netlink {
    pub fn open() -> io::Result<Self> {
        let socket = Socket::new(NETLINK_ROUTE)?;
        socket.connect(&SocketAddr::new(0, 0))?;
        Ok(Self(socket))
    }

    /// Returns every object of the kind that `message` asks for.
    pub fn list(&self, message: Message) -> io::Result<Vec<Message>> {
        self.exchange(message, NLM_F_DUMP)
    }

    /// Sends one request, and returns the replies that precede its acknowledgement.
    pub fn request(&self, message: Message, flags: u16) -> io::Result<Vec<Message>> {
        self.exchange(message, flags | NLM_F_ACK)
    }

    fn exchange(&self, message: Message, flags: u16) -> io::Result<Vec<Message>> {
        let mut request = NetlinkMessage::new(NetlinkHeader::default(), message.into());
        request.header.flags = flags | NLM_F_REQUEST;
        request.finalize();
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        self.0.send(&bytes, 0)?;

        let mut answers = Vec::new();
        loop {
            let (bytes, _) = self.0.recv_from_full()?;
            let mut rest = bytes.as_slice();
            while !rest.is_empty() {
                let answer =
                    NetlinkMessage::<Message>::deserialize(rest).map_err(io::Error::other)?;
                rest = rest
                    .get((answer.header.length as usize).next_multiple_of(4)..)
                    .unwrap_or_default();
                match answer.payload {
                    NetlinkPayload::InnerMessage(answer) => answers.push(answer),
                    NetlinkPayload::Error(error) if error.code.is_some() => {
                        return Err(error.to_io());
                    }
                    _ => return Ok(answers),
                }
            }
        }
    }
}
