//! Opens a TCP port with the crab_nat crate, prints its number, and closes it when input ends.
//! Usage: pcp-client GATEWAY CLIENT PORT

use crab_nat::{pcp, InternetProtocol, PortMappingOptions};

fn main() {
    let words: Vec<String> = std::env::args().collect();
    let request = pcp::BaseMapRequest::new(
        words[1].parse().unwrap(),
        words[2].parse().unwrap(),
        InternetProtocol::Tcp,
        words[3].parse().unwrap(),
    );
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let mapping = pcp::port_mapping(request, None, None, PortMappingOptions::default())
            .await
            .unwrap();
        println!("{}", mapping.external_port());
        std::io::stdin().read_line(&mut String::new()).unwrap();
        mapping.try_drop().await.map_err(|(failure, _)| failure).unwrap();
    });
}
