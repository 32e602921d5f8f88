out0 :: Null -> Unstrip(14) -> ToDevice(d0);
out1 :: Null -> DecIPTTL -> Unstrip(14) -> ToDevice(d1);
FromDevice(d0) -> Strip(14) -> MarkIPHeader ->  in0 :: GetIPAddress(16);
FromDevice(d1) -> Strip(14) -> MarkIPHeader ->  in1 :: GetIPAddress(16);
in0 -> out0;
in1 -> IPFilter( 1 ip[10] >= 130, 0 all) => out0, out1;
