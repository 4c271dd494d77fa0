<?xml version="1.0" encoding="UTF-8"?>
<!--
  Fast DDS's default shared-memory segment holds 512 kB, less than one large image. See docs/robot.md.
  This profile declares no UDP transport: one declared here would stay active under ROS_LOCALHOST_ONLY=1.
  Fast DDS or ROS appends the usual transports, and the first shared-memory transport in the list sends the data.
-->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>33554432</segment_size>
      <port_queue_capacity>2048</port_queue_capacity>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
      <useBuiltinTransports>true</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
