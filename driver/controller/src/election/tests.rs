use polydra_test_support::{ApiServer, Reply};

use super::*;
use crate::testing::NAMESPACE;

fn instance(identity: &str, server: &ApiServer) -> Election {
    Election::new(server.client(NAMESPACE), identity.into())
}

#[tokio::test(start_paused = true)]
async fn a_standby_waits_while_the_leader_renews_and_follows_at_once_when_it_resigns() {
    let server = ApiServer::new();
    let (mut first, mut second) = (instance("a", &server), instance("b", &server));
    first.win().await;
    tokio::select! {
        () = first.hold() => panic!("the leader gave up"),
        () = second.win() => panic!("two lead"),
        () = sleep(Duration::from_secs(100)) => {}
    }
    second.resign().await;
    assert_eq!(server.list("leases")[0]["spec"]["holderIdentity"], "a");
    first.resign().await;
    timeout(INTERVAL, second.win()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_before_the_next_starts() {
    let server = ApiServer::new();
    let (mut first, mut second) = (instance("a", &server), instance("b", &server.replica()));
    first.win().await;
    server.hook(|_| Some(Reply::Hang));
    let start = Instant::now();
    let stopped = async {
        first.hold().await;
        start.elapsed().as_secs()
    };
    let started = async {
        second.win().await;
        start.elapsed().as_secs()
    };
    assert_eq!(tokio::join!(stopped, started), (10, 16));
}
