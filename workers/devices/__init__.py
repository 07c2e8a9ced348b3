"""What a config says about devices: the [mqtt] table, topic patterns and JMESPath."""
