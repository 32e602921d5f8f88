out0 :: Null -> IPGWOptions(203.0.113.2) -> Unstrip(14) -> ToDevice(d0);
out1 :: Null -> Unstrip(14) -> ToDevice(d1);
out2 :: Null -> DropBroadcasts -> Unstrip(14) -> ToDevice(d2);
FromDevice(d0) -> Strip(14) -> MarkIPHeader ->  in0 :: GetIPAddress(16);
FromDevice(d1) -> Strip(14) -> MarkIPHeader ->  in1 :: GetIPAddress(16);
FromDevice(d2) -> Strip(14) -> MarkIPHeader ->  in2 :: GetIPAddress(16);
in0 -> Classifier(8/3f 22/07d0, !16/0a00%ff80 !26/0?, -) => out0, out1, out2;
in1 -> out0;
in2 -> out0;
