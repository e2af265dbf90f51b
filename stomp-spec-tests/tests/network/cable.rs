//! A port that stays the same while the broker behind it restarts, and whose connections can be cut.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Cable {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    target: Option<SocketAddr>,
    sockets: Vec<Arc<TcpStream>>,
}

impl Cable {
    /// It closes each connection until it leads somewhere.
    pub fn loose() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let cable = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = cable.state.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || relay(near, &state));
            }
        });
        cable
    }

    pub fn to(target: SocketAddr) -> Self {
        let cable = Self::loose();
        cable.lead_to(target);
        cable
    }

    pub fn lead_to(&self, target: SocketAddr) {
        self.state.lock().unwrap().target = Some(target);
    }

    /// It is loose afterwards.
    pub fn cut(&self) {
        let State { sockets, .. } = std::mem::take(&mut *self.state.lock().unwrap());
        sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }
}

fn relay(near: TcpStream, state: &Mutex<State>) -> Option<()> {
    let target = state.lock().unwrap().target?;
    let ends = [near, TcpStream::connect(target).ok()?].map(Arc::new);
    Some(state.lock().unwrap()).filter(|state| state.target == Some(target))?.sockets.extend(ends.clone());
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        _ = to.set_nodelay(true).and_then(|()| io::copy(&mut from, &mut to));
        _ = to.shutdown(Shutdown::Write);
    };
    thread::scope(|scope| {
        scope.spawn(|| pump(&ends[0], &ends[1]));
        pump(&ends[1], &ends[0]);
    });
    Some(())
}
