"""The ONOS back end: OpenFlow 1.3 tables, held to what the REST API of ONOS 2.7 can say."""
