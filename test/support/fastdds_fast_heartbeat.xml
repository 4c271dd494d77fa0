<?xml version="1.0" encoding="UTF-8"?>
<!-- With the default heartbeat period of 3 s, each acknowledgment and retransmission would take that long. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <data_writer profile_name="fast_heartbeat" is_default_profile="true">
    <times>
      <heartbeatPeriod><sec>0</sec><nanosec>50000000</nanosec></heartbeatPeriod>
    </times>
  </data_writer>
</profiles>
