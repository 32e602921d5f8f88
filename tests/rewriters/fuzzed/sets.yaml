# The fuzzer's addresses, tested against one address set before and after they are translated.
sets:
  bad: {}
functions:
  before: {firewall: {outbound: {rules: ["deny udp set bad set bad", "permit ip any any"]}}}
  nat: {napt: {address: 203.0.113.1}}
  after: {firewall: {outbound: {rules: ["deny tcp set bad any", "permit ip any any"]}}}
