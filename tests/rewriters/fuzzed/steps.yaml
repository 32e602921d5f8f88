# Rejecting, rate limits, recent lists and MSS clamping, behind a NAT.
functions:
  nat: {napt: {address: 203.0.113.1}}
  fw:
    firewall:
      outbound:
        rules: |
          -A FORWARD -p tcp --tcp-flags SYN SYN -j TCPMSS --set-mss 500
          -A FORWARD -p tcp --dport 1024 -j REJECT --reject-with tcp-reset
          -A FORWARD -p udp --dport 1024 -m limit --limit 2/s --limit-burst 3 -j ACCEPT
          -A FORWARD -d 10.0.0.3 -j REJECT
          -A FORWARD -p udp -m recent --name seen --rdest --set -j ACCEPT
          -P FORWARD ACCEPT
      inbound:
        rules: |
          -A FORWARD -p tcp --tcp-flags SYN SYN -j TCPMSS --set-mss 500
          -A FORWARD -p tcp --dport 1025 -j REJECT --reject-with tcp-reset
          -A FORWARD -p udp --dport 1025 -m recent --name seen --remove -j ACCEPT
          -A FORWARD -p udp -m recent --name seen --update --seconds 2 --hitcount 40 -j DROP
          -A FORWARD -m hashlimit --hashlimit-above 1/s --hashlimit-mode srcip,dstip --hashlimit-srcmask 24 --hashlimit-name pairs -j REJECT
          -P FORWARD ACCEPT
