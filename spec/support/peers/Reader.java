// The stock RocketMQ Java client, showing messages as its own API gives them. Run it as a source file:
//
//   java -cp JARS Reader.java NAMESRV NAMESPACE GROUP TOPIC
//
// It joins as 127.0.0.1@reader, from the first message, and prints a line of JSON for each.

import com.alibaba.fastjson.JSON;
import java.math.BigInteger;
import java.security.MessageDigest;
import java.util.*;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.*;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.*;

public class Reader {
    @SuppressWarnings("deprecation") // The namespace that is a prefix.
    public static void main(String[] args) throws Exception {
        if (args.length != 4 || !args[0].contains(":"))
            throw new IllegalArgumentException("give NAMESRV NAMESPACE GROUP TOPIC");
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(args[2]);
        consumer.setNamesrvAddr(args[0]);
        consumer.setClientIP("127.0.0.1");
        consumer.setInstanceName("reader");
        consumer.setNamespace(args[1]);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.subscribe(args[3], "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            for (MessageExt message : messages) System.out.println(describe(consumer, message));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        System.err.println("started " + consumer.buildMQClientId());
        Thread.currentThread().join();
    }

    static String describe(DefaultMQPushConsumer consumer, MessageExt message) {
        try {
            Map<String, Object> fields = new HashMap<>();
            byte[] md5 = MessageDigest.getInstance("MD5").digest(message.getBody());
            fields.put("md5", String.format("%032x", new BigInteger(1, md5)));
            fields.put("id", message.getMsgId());
            fields.put("topic", message.getTopic());
            fields.put("tag", message.getTags());
            fields.put("keys", message.getKeys());
            fields.put("born_ms", message.getBornTimestamp());
            fields.put("properties", message.getProperties());
            fields.put("queue", message.getBrokerName() + "/" + message.getQueueId());

            String key = message.getProperty("__SHARDINGKEY");
            if (key != null) {
                List<MessageQueue> queues = new ArrayList<>(consumer.fetchSubscribeMessageQueues(message.getTopic()));
                Collections.sort(queues);
                MessageQueue chosen = new SelectMessageQueueByHash().select(queues, message, key);
                fields.put("queue_by_hash", chosen.getBrokerName() + "/" + chosen.getQueueId());
            }
            return JSON.toJSONString(fields);
        } catch (Exception e) {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        }
    }
}
