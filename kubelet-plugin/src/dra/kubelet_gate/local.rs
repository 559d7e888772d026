//! A connection to a process in the caller's own network namespace, and to no other.
//!
//! A Service with the node's address among its `externalIPs`, or a `hostPort`, can send a
//! connection for the kubelet's port to a tenant's pod, which would then get our token.

use std::net::{IpAddr, SocketAddr};
use std::{fs, io};

use tokio::net::TcpStream;

/// Connects, and checks where the connection has ended before anything is sent. The check blocks,
/// so call this on a thread of its own.
pub async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    if has_socket(address, stream.local_addr()?) {
        Ok(stream)
    } else {
        Err(io::Error::other(format!("something has sent the connection to {address} elsewhere")))
    }
}

/// Whether this thread's network has the server's end of such a connection.
fn has_socket(server: SocketAddr, client: SocketAddr) -> bool {
    // A server that listens on both protocols has its IPv4 connections in the table of IPv6.
    let as_ipv6 = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => SocketAddr::new(ip.to_ipv6_mapped().into(), address.port()),
        IpAddr::V6(_) => address,
    };
    let has_row = |table: &str, server, client| {
        let ends = format!(": {} {} ", in_kernel_notation(server), in_kernel_notation(client));
        let rows = fs::read_to_string(format!("/proc/thread-self/net/{table}"));
        rows.is_ok_and(|rows| rows.contains(&ends))
    };
    has_row("tcp", server, client) || has_row("tcp6", as_ipv6(server), as_ipv6(client))
}

fn in_kernel_notation(address: SocketAddr) -> String {
    let bytes = match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let words = bytes.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word)));
    format!("{}:{:04X}", words.collect::<String>(), address.port())
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_connection_counts_only_for_the_address_where_it_ended() {
        let [kubelet, tenant] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [to_kubelet, to_tenant] = [&kubelet, &tenant].map(|end| end.local_addr().unwrap());
        let _another_caller = connect(to_kubelet).await.unwrap();

        // This is what the kernel's tables hold after it has rewritten a connection's destination.
        let diverted = connect(to_tenant).await.unwrap();
        assert!(!has_socket(to_kubelet, diverted.local_addr().unwrap()));
    }
}
