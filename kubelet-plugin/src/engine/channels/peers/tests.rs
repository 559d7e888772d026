use std::collections::BTreeSet;

use futures::future::join_all;
use polydra_test_support::ApiServer;

use super::*;

fn add_node(server: &ApiServer, name: &str, index: Option<usize>) {
    let labels =
        index.map(|index| json!({PEER_FABRIC_LABEL: "x", PEER_INDEX_LABEL: index.to_string()}));
    server.insert(
        "nodes",
        json!({"metadata": {"name": name, "labels": labels.unwrap_or(json!({}))}}),
    );
}

#[tokio::test(start_paused = true)]
async fn a_whole_rack_that_joins_at_once_gets_one_index_each_and_a_further_node_none() {
    let (server, names) = (ApiServer::new(), Vec::from_iter((0..18).map(|at| format!("n{at}"))));
    let client = server.client("default");
    names.iter().for_each(|name| add_node(&server, name, None));
    let joined = join_all(names.iter().map(|name| join(&client, name, "x", 18, None))).await;
    let indexes = BTreeSet::from_iter(joined.into_iter().map(|joined| joined.unwrap().0));
    assert_eq!(indexes, BTreeSet::from_iter(0..18));

    add_node(&server, "late", None);
    let refusal = join(&client, "late", "x", 18, None).await.unwrap_err();
    assert!(matches!(refusal, ChannelError::NoIndex { .. }), "{refusal}");
    assert_eq!(server.get("nodes", "late").unwrap()["metadata"]["labels"], json!({}));
}

#[tokio::test(start_paused = true)]
async fn a_node_gives_way_to_one_that_took_its_index_between_its_list_and_its_write() {
    let server = ApiServer::new();
    add_node(&server, "node", None);
    let (rival, mut has_struck) = (server.clone(), false);
    server.hook(move |request| {
        let index = request.body["metadata"]["labels"][PEER_INDEX_LABEL].as_str()?;
        if !std::mem::replace(&mut has_struck, true) {
            add_node(&rival, "rival", index.parse().ok());
        }
        None
    });
    let (index, peers) = join(&server.client("default"), "node", "x", 2, None).await.unwrap();
    assert_eq!(peers.iter().find(|peer| peer.name == "rival").unwrap().index, 1 - index);
}

#[tokio::test(start_paused = true)]
async fn a_daemon_that_runs_keeps_its_index_against_a_later_rival_and_after_its_label_is_lost() {
    let server = ApiServer::new();
    let client = server.client("default");
    add_node(&server, "node", None);
    assert_eq!(join(&client, "node", "x", 18, Some(5)).await.unwrap().0, 5);
    add_node(&server, "later", Some(5));
    assert_eq!(join(&client, "node", "x", 18, Some(5)).await.unwrap().0, 5);
}

#[test]
fn an_index_that_two_nodes_have_stays_with_the_first_and_unknown_peers_are_kept() {
    let address = |last: u8| Some(IpAddr::from([192, 0, 2, last]));
    let peer = |index, last| Peer { name: format!("n{last}"), index, address: address(last) };
    let addresses = vec![address(1), address(9), address(3), None];
    let mut peers = Peers { fabric: "x".into(), index: 0, addresses: addresses.clone() };
    let node = NodeFacts::from(Node::default());
    update(&mut peers, &node, None);
    assert_eq!(peers.addresses, addresses);
    update(&mut peers, &node, Some(&[peer(0, 7), peer(1, 2), peer(1, 9), peer(3, 4), peer(9, 5)]));
    assert_eq!(peers.addresses, [address(1), address(9), None, address(4)]);
}
